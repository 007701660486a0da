//! Answers a target from Consul.
//!
//! Hosts come, go and change while a query runs. So a host's verdict and its values are taken from one
//! snapshot, or from two that are shown to agree: the same session, and no write since the first.

use consul_mine_client::Read;
use consul_mine_layout::{Column, Prefix};
use futures_util::future::{try_join, try_join_all};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::plan::{Plan, Strategy};
use crate::rows::{Rows, Table};
use crate::scope::Scope;
use crate::source::Source;
use crate::span::{self, Span};
use crate::{Error, Found, KeepGrains, Query};

const PARALLEL_READS: usize = 3;

pub async fn read(source: &impl Source, prefix: &Prefix, query: &Query) -> Result<Found, Error> {
    let plan = Plan::new(prefix, &query.target, &query.want);
    let mut reader = Reader { source, plan: &plan, found: Found::default() };
    reader.found.folders = plan.value_folders();
    match plan.strategy() {
        Strategy::Ids => reader.by_id().await?,
        Strategy::Index { reads, unseen } => reader.by_index(&reads, &unseen).await?,
        Strategy::Grains => reader.by_grains().await?,
    }
    Ok(reader.found.finish())
}

struct Reader<'a, S> {
    source: &'a S,
    plan: &'a Plan<'a>,
    found: Found,
}

impl<S: Source> Reader<'_, S> {
    async fn by_id(&mut self) -> Result<(), Error> {
        let spans = self.plan.scope_spans();
        let (rows, _) = try_join(self.rows(&spans, None, false), self.probe(&self.found.folders)).await?;
        for (id, row) in rows.into_iter().flatten() {
            if self.plan.admits(&id)? {
                self.found.add(&id, row, self.plan);
            }
        }
        Ok(())
    }

    async fn by_index(&mut self, reads: &[Read], unseen: &Scope) -> Result<(), Error> {
        let mut folders = &self.found.folders | &self.plan.index_folders();
        self.found.folders.clone_from(&folders);
        let before = self.probe(folders.pop_first().as_slice()).await?;
        let (rows, _) = try_join(self.snapshot(reads, None), self.probe(&folders)).await?;
        // The snapshot reflects at least this much.
        let snapshot_index = rows.values().map(|row| row.changed_at).fold(before, u64::max);

        let (mut matching, mut in_doubt) = (Vec::new(), Vec::new());
        for (id, row) in rows {
            match self.plan.verdict(&id, |search| row.index(search))? {
                Some(false) => {}
                Some(true) if self.plan.want.grains != KeepGrains::None => in_doubt.push(id),
                Some(true) if unseen.contains(&id) => self.found.add(&id, row, self.plan),
                Some(true) => matching.push((id, row.session)),
                None => in_doubt.push(id),
            }
        }
        let sessions: foldhash::HashMap<_, _> =
            matching.iter().map(|(id, session)| (&**id, *session)).collect();
        for (id, row) in
            self.rows_of(matching.iter().map(|(id, _)| &**id).collect(), false).await?.into_iter().flatten()
        {
            if sessions.get(&*id) == Some(&row.session) && row.changed_at <= snapshot_index {
                self.found.add(&id, row, self.plan);
            } else {
                in_doubt.push(id);
            }
        }
        if !in_doubt.is_empty() {
            let folder = self.plan.prefix.folder(&Column::Grains);
            let rows = self.rows_of(in_doubt.iter().map(|id| &**id).collect(), true);
            let (rows, _) = try_join(rows, self.probe([&folder])).await?;
            self.found.folders.insert(folder);
            rows.into_iter().flatten().for_each(|(id, row)| self.found.add_by_grains(&id, row, self.plan));
        }
        Ok(())
    }

    async fn by_grains(&mut self) -> Result<(), Error> {
        let folder = self.plan.prefix.folder(&Column::Grains);
        self.found.folders.insert(folder.clone());
        let rows = async {
            let Scope { ids, starts } = &self.plan.scope;
            if starts.is_empty() {
                return self.rows_of(ids.iter().map(String::as_str).collect(), true).await;
            }
            // The listing only plans the reads: it shows no sessions, and is a moment old.
            let keys = self.source.keys(&(folder.clone() + self.plan.scope.common_start())).await?;
            let mut ids = Vec::new();
            for id in keys.iter().filter_map(|key| key.strip_prefix(&folder)) {
                if self.plan.admits(id)? {
                    ids.push(id);
                }
            }
            self.rows_of(ids, true).await
        };
        let (rows, _) = try_join(rows, self.probe(&self.found.folders)).await?;
        rows.into_iter().flatten().for_each(|(id, row)| self.found.add_by_grains(&id, row, self.plan));
        Ok(())
    }

    async fn rows_of(&self, mut ids: Vec<&str>, with_grains: bool) -> Result<Vec<Table>, Error> {
        ids.sort_unstable();
        ids.dedup();
        let mut spans = span::cover(&ids);
        // The fleet's size is not known, so one prefix is listed to see how many others they all take in.
        if let Some(sample) = span::sample(&spans) {
            match self.source.keys(&(self.plan.first_folder(with_grains) + sample.start())).await {
                Ok(keys) if span::is_too_wide(sample, keys.len()) => spans = span::by_name(&ids),
                Ok(_) | Err(consul_mine_client::Error::Denied { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.rows(&spans, Some(&ids), with_grains).await
    }

    async fn rows(
        &self,
        spans: &[Span],
        wanted: Option<&[&str]>,
        with_grains: bool,
    ) -> Result<Vec<Table>, Error> {
        let batches = self.plan.batches(spans, with_grains);
        let snapshots = stream::iter(&batches).map(|batch| async move {
            let mut rows = self.snapshot(&batch.reads, wanted).await?;
            // The read of the markers may have strayed into other batches.
            rows.retain(|id, row| {
                !row.host.restricts_any() || batch.spans.iter().any(|span| span.takes_in(id))
            });
            Ok(rows)
        });
        snapshots.buffered(PARALLEL_READS).try_collect().await
    }

    async fn snapshot(&self, reads: &[Read], wanted: Option<&[&str]>) -> Result<Table, Error> {
        let mut rows = Rows::new(self.plan, wanted);
        self.source.snapshot(reads, |entry| rows.add(&entry)).await?;
        Ok(rows.finish()?)
    }

    /// A folder that the token may not read looks empty, so each one is asked about.
    async fn probe<'f>(&self, folders: impl IntoIterator<Item = &'f String>) -> Result<u64, Error> {
        let indexes = try_join_all(folders.into_iter().map(|folder| self.source.probe(folder))).await?;
        Ok(indexes.into_iter().max().unwrap_or(0))
    }
}
