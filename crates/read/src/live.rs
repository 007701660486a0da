//! Finds the hosts that a query matches by their live keys.
//!
//! Hosts come, go and change while a query runs. So a host's verdict and its values are taken from one
//! snapshot, or from two that are shown to agree: the same session, and no write since the first.

use consul_mine_client::Read;
use consul_mine_layout::Column;
use futures_util::future::{try_join, try_join3};

use crate::Error;
use crate::batch::Parts;
use crate::fetch::{Fetcher, folders_of};
use crate::plan::{Plan, Strategy};
use crate::row::{Row, Table};
use crate::rows::Rows;
use crate::scope::Scope;
use crate::sorted_ids::SortedIds;
use crate::source::Source;
use crate::tally::Tally;

pub async fn read<'a>(fetcher: &Fetcher<'_, impl Source>, plan: &'a Plan<'a>) -> Result<Tally<'a>, Error> {
    let mut reader = Reader { fetcher, plan, tally: Tally::new(plan) };
    match plan.strategy() {
        Strategy::Ids => reader.by_id().await?,
        Strategy::Index { reads, unseen } => reader.by_index(&reads, &unseen).await?,
        Strategy::Grains => reader.by_grains().await?,
    }
    Ok(reader.tally)
}

struct Reader<'a, 'f, S> {
    fetcher: &'f Fetcher<'f, S>,
    plan: &'a Plan<'a>,
    tally: Tally<'a>,
}

impl<S: Source> Reader<'_, '_, S> {
    async fn by_id(&mut self) -> Result<(), Error> {
        let Self { fetcher, plan, .. } = *self;
        let spans = plan.scope_spans();
        if plan.scope.starts.contains("") {
            fetcher.depend_on_wholes(plan.reads(&plan.scope.spans(), plan.live_parts()));
        }
        let rows = fetcher.rows(plan, &spans, None, plan.live_parts());
        let (rows, ()) = try_join(rows, fetcher.check_readable(plan.value_folders())).await?;
        self.tally.reserve(rows.iter().map(Table::len).sum());
        for (id, row) in rows.into_iter().flatten() {
            if plan.admits(&id)? {
                self.tally.add_live(id, row);
            }
        }
        Ok(())
    }

    async fn by_index(&mut self, reads: &[Read], unseen: &Scope) -> Result<(), Error> {
        let Self { fetcher, plan, .. } = *self;
        let snapshot = async {
            let before = fetcher.index(&plan.prefix.folder(&Column::Unindexed)).await?;
            Ok((before, fetcher.snapshot(reads, Rows::new(plan, None)).await?))
        };
        let check = fetcher.check_readable(plan.value_folders().into_iter().chain(folders_of(reads)));
        let ((before, index), ()) = try_join(snapshot, check).await?;
        // The snapshot reflects at least this much.
        let snapshot_index = index.values().map(|row| row.changed_at).fold(before, u64::max);

        let (mut matching, mut in_doubt) = (Vec::new(), Vec::new());
        for (id, row) in index.into_iter().filter(|(_, row)| row.session.is_some()) {
            match plan.verdict(&id, |search| row.index.verdict(search))? {
                Some(false) => self.tally.rule_out(id),
                Some(true) if plan.keeps_grains() => in_doubt.push(id),
                Some(true) if unseen.contains(&id) => self.tally.add_live(id, row),
                Some(true) => matching.push((id, row.session)),
                None => in_doubt.push(id),
            }
        }
        matching.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        self.tally.expect(matching.iter().map(|(id, _)| id).chain(&in_doubt));
        self.tally.reserve(matching.len());
        let ids: Vec<_> = matching.iter().map(|(id, _)| &**id).collect();
        let mut sorted_ids = SortedIds::new(&ids);
        for (id, row) in fetcher.rows_of(plan, ids.clone(), plan.live_parts()).await?.into_iter().flatten() {
            let has_same_session = sorted_ids.position(&id).is_some_and(|at| matching[at].1 == row.session);
            if has_same_session && row.changed_at <= snapshot_index {
                self.tally.add_live(id, row);
            } else {
                in_doubt.push(id);
            }
        }
        if in_doubt.is_empty() {
            return Ok(());
        }
        self.judge_by_grains(in_doubt.iter().map(|id| &**id).collect(), before).await
    }

    async fn by_grains(&mut self) -> Result<(), Error> {
        let Self { fetcher, plan, .. } = *self;
        let folder = plan.prefix.folder(&Column::Grains);
        let check = fetcher.check_readable(plan.value_folders().into_iter().chain([folder.clone()]));
        if plan.scope.starts.is_empty() {
            let ids = plan.scope.ids.iter().map(String::as_str).collect();
            return try_join(self.judge_by_grains(ids, 0), check).await.map(drop);
        }
        // The listing only plans the reads: it shows no sessions, and is a moment old.
        let start = plan.scope.common_start();

        let (listed, before, ()) =
            try_join3(fetcher.list(&folder, start), fetcher.index(&folder), check).await?;
        let mut ids = Vec::new();
        for id in &listed {
            if plan.admits(id)? {
                ids.push(id.as_str());
            }
        }
        self.judge_by_grains(ids, before).await
    }

    /// Reads these hosts' grains with their values. Every read reflects the index `before`.
    async fn judge_by_grains(&mut self, ids: Vec<&str>, before: u64) -> Result<(), Error> {
        let Self { fetcher, plan, .. } = *self;
        let parts = Parts { grains: true, ..plan.live_parts() };
        let check = fetcher.check_readable(plan.folders(parts));
        let (rows, ()) = try_join(fetcher.rows_of(plan, ids, parts), check).await?;
        let mut unsure = Vec::new();
        for (id, row) in rows.into_iter().flatten() {
            if row.judgement().is_some_and(|judgement| judgement.needs_record) {
                unsure.push((id, row));
            } else {
                self.tally.add_by_grains(id, row);
            }
        }
        if unsure.is_empty() { Ok(()) } else { self.ask_for_withheld(unsure, before).await }
    }

    /// These hosts lack a grain that the target looks at, so their records have to say whether they withhold
    /// it. A host that withholds any, or has changed, is read again whole.
    async fn ask_for_withheld(&mut self, unsure: Vec<(Box<str>, Row)>, before: u64) -> Result<(), Error> {
        let Self { fetcher, plan, .. } = *self;
        let parts = Parts { record: true, ..Parts::default() };
        let records = fetcher.rows_of(plan, unsure.iter().map(|(id, _)| &**id).collect(), parts);
        let (records, ()) = try_join(records, fetcher.check_readable(plan.folders(parts))).await?;
        let records: Table = records.into_iter().flatten().collect();
        let mut again = Vec::new();
        for (id, row) in unsure {
            let withholds_nothing = records.get(&id).is_some_and(|own| {
                let is_same = own.session == row.session && own.changed_at <= row.changed_at.max(before);
                is_same && own.withheld_grains().is_some_and(<[_]>::is_empty)
            });
            if withholds_nothing {
                self.tally.add_by_grains(id, row);
            } else {
                again.push(id);
            }
        }
        let parts = Parts { record: true, grains: true, ..plan.live_parts() };
        let rows = fetcher.rows_of(plan, again.iter().map(|id| &**id).collect(), parts).await?;
        rows.into_iter().flatten().for_each(|(id, row)| self.tally.add_by_grains(id, row));
        Ok(())
    }
}
