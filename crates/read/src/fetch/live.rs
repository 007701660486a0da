//! Finds the hosts that a query matches by their live keys.
//!
//! Hosts come, go and change while a query runs. So a host's verdict and its values are taken from one
//! snapshot, or from two that are shown to agree: the same session, and no write since the first.

use consul_mine_client::{Kv, Read};
use consul_mine_layout::Column;
use futures_util::future::{try_join, try_join3};

use super::requests::{Requests, folders_of};
use super::rows;
use crate::answer::{Judge, Progress, Row, Table, TableBuilder};
use crate::error::Error;
use crate::plan::batch::scope_spans;
use crate::plan::scope::Scope;
use crate::plan::span::SortedIds;
use crate::plan::{Parts, Plan, Strategy};

pub async fn read<'a>(requests: &Requests<'_, impl Kv>, plan: &'a Plan<'a>) -> Result<Progress<'a>, Error> {
    let mut reader = Reader { requests, plan, progress: Progress::new(plan) };
    match plan.strategy() {
        Strategy::Ids => reader.by_id().await?,
        Strategy::Index { reads, keyless } => reader.by_index(&reads, &keyless).await?,
        Strategy::Grains => reader.by_grains().await?,
    }
    Ok(reader.progress)
}

struct Reader<'a, 'f, S> {
    requests: &'f Requests<'f, S>,
    plan: &'a Plan<'a>,
    progress: Progress<'a>,
}

impl<S: Kv> Reader<'_, '_, S> {
    async fn by_id(&mut self) -> Result<(), Error> {
        let Self { requests, plan, .. } = *self;
        let spans = scope_spans(plan);
        if plan.scope.is_all() {
            requests.depend_on_uncut(plan.reads(&plan.scope.spans(), plan.live_parts()));
        }
        let tables = rows::in_spans(requests, plan, &spans, None, plan.live_parts());
        let (tables, ()) = try_join(tables, requests.check_readable(plan.value_folders())).await?;
        self.progress.reserve(tables.iter().map(Table::len).sum());
        for (id, row) in tables.into_iter().flatten() {
            self.progress.add_by_id(id, row);
        }
        Ok(())
    }

    async fn by_index(&mut self, reads: &[Read], keyless: &Scope) -> Result<(), Error> {
        let Self { requests, plan, .. } = *self;
        let snapshot = async {
            let before = requests.index(&plan.prefix.folder(&Column::Unindexed)).await?;
            Ok((
                before,
                requests.table(reads.to_vec(), TableBuilder::new(plan, plan.live_parts(), None)).await?,
            ))
        };
        let check = requests.check_readable(plan.value_folders().into_iter().chain(folders_of(reads)));
        let ((before, index), ()) = try_join(snapshot, check).await?;
        // The snapshot reflects at least this much.
        let snapshot_index = index.values().map(|row| row.changed_at).fold(before, u64::max);

        let (mut matching, mut in_doubt) = (Vec::new(), Vec::new());
        for (id, row) in index.into_iter().filter(|(_, row)| row.session.is_some()) {
            match plan.verdict(&id, |search| row.index.verdict(search)) {
                Ok(false) => self.progress.rule_out(id),
                // A host in the middle of a change is unindexed.
                Ok(true) if plan.keeps_grains() || row.is_unindexed() => in_doubt.push(id),
                Ok(true) if keyless.contains(&id) => self.progress.add_live(id, row),
                Ok(true) => matching.push((id, row.session)),
                Err(_) => in_doubt.push(id),
            }
        }
        matching.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        self.progress.expect(matching.iter().map(|(id, _)| id).chain(&in_doubt));
        self.progress.reserve(matching.len());
        let ids: Vec<_> = matching.iter().map(|(id, _)| &**id).collect();
        let mut sorted_ids = SortedIds::new(&ids);
        for (id, row) in
            rows::of_hosts(requests, plan, ids.clone(), plan.live_parts()).await?.into_iter().flatten()
        {
            let has_same_session = sorted_ids.position(&id).is_some_and(|at| matching[at].1 == row.session);
            if has_same_session && row.changed_at <= snapshot_index {
                self.progress.add_live(id, row);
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
        let Self { requests, plan, .. } = *self;
        let folder = plan.prefix.folder(&Column::Grains);
        let check = requests.check_readable(plan.value_folders().into_iter().chain([folder.clone()]));
        if plan.scope.prefixes.is_empty() {
            let ids = plan.scope.ids.iter().map(String::as_str).collect();
            return try_join(self.judge_by_grains(ids, 0), check).await.map(drop);
        }
        // The listing only plans the reads: it shows no sessions, and is a moment old.
        let listed = requests.list(&folder, plan.scope.common_prefix());
        let (listed, before, ()) = try_join3(listed, requests.index(&folder), check).await?;
        let ids = listed.iter().map(String::as_str).filter(|id| plan.admits(id)).collect();
        self.judge_by_grains(ids, before).await
    }

    /// Reads these hosts' grains with their values. Every read reflects the index `before`.
    async fn judge_by_grains(&mut self, ids: Vec<&str>, before: u64) -> Result<(), Error> {
        let Self { requests, plan, .. } = *self;
        let parts = Parts { grains: true, ..plan.live_parts() };
        let check = requests.check_readable(plan.folders(parts));
        let (tables, ()) = try_join(rows::of_hosts(requests, plan, ids, parts), check).await?;
        let mut unsure = Vec::new();
        for (id, row) in tables.into_iter().flatten() {
            if row.judgement().is_some_and(|judgement| judgement.needs_record) {
                unsure.push((id, row));
            } else {
                self.progress.add_by_grains(id, row);
            }
        }
        if unsure.is_empty() { Ok(()) } else { self.ask_for_withheld(unsure, before).await }
    }

    /// These hosts lack a grain that the target looks at, so their records have to say whether they withhold
    /// it. A host that withholds one, or has changed, is read again whole.
    async fn ask_for_withheld(&mut self, unsure: Vec<(Box<str>, Row)>, before: u64) -> Result<(), Error> {
        let Self { requests, plan, .. } = *self;
        let parts = Parts { record: true, ..Parts::default() };
        let records = rows::of_hosts(requests, plan, unsure.iter().map(|(id, _)| &**id).collect(), parts);
        let (records, ()) = try_join(records, requests.check_readable(plan.folders(parts))).await?;
        let records: Table = records.into_iter().flatten().collect();
        let (judge, mut again) = (Judge::new(plan), Vec::new());
        for (id, row) in unsure {
            let withholds_none = records.get(&id).is_some_and(|own| {
                let is_same = own.session == row.session && own.changed_at <= row.changed_at.max(before);
                is_same && own.withheld_grains().is_some_and(|paths| !judge.looks_at_any(paths))
            });
            if withholds_none {
                self.progress.add_by_grains(id, row);
            } else {
                again.push(id);
            }
        }
        let parts = Parts { record: true, grains: true, ..plan.live_parts() };
        let tables = rows::of_hosts(requests, plan, again.iter().map(|id| &**id).collect(), parts).await?;
        tables.into_iter().flatten().for_each(|(id, row)| self.progress.add_by_grains(id, row));
        Ok(())
    }
}
