//! Reads a row for each of many hosts, and none from the middle of a change that takes several transactions.

use std::borrow::Cow;
use std::time::Duration;

use consul_mine_client::{Entry, Kv, MAX_TXN_OPS, Read};
use consul_mine_layout::Column;
use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::requests::{Requests, unless_denied};
use crate::answer::{Session, Table, TableBuilder, Wholeness};
use crate::error::Error;
use crate::plan::batch::batches;
use crate::plan::span::{self, Span};
use crate::plan::{Parts, Plan};

/// A change takes milliseconds. If none of its transactions lands for this long, the host's agent has died.
const STUCK_AFTER: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(20);

/// The rows of these hosts, which are read by name or by the prefixes that they share.
pub async fn of_hosts(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    mut ids: Vec<&str>,
    parts: Parts,
) -> Result<Vec<Table>, Error> {
    ids.sort_unstable();
    ids.dedup();
    let mut spans = span::cover(&ids);
    // The fleet's size is not known, so one prefix is listed to see how many others they all take in.
    if let (Some(sample), Some(folder)) = (span::sample(&spans), plan.folders(parts).first()) {
        let keys = unless_denied(requests.names(folder, sample.text()).await)?;
        if keys.is_some_and(|keys| span::is_too_wide(sample, keys.len())) {
            spans = span::by_name(&ids);
        }
    }
    in_spans(requests, plan, &spans, Some(&ids), parts).await
}

/// The rows of the hosts in these spans, or of only the `wanted` ones among them. Both are sorted.
pub async fn in_spans(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    spans: &[Span],
    wanted: Option<&[&str]>,
    parts: Parts,
) -> Result<Vec<Table>, Error> {
    let mut tables = snapshots(requests, plan, spans, wanted, parts).await?;
    if !plan.joins_keys(parts) {
        return Ok(tables);
    }
    // For each host that is changing, the index of its keys, and since when that has stood still.
    let mut last_moves = HashMap::<Box<str>, (u64, Instant)>::default();
    let (mut checked, mut spans) = (0, Cow::Borrowed(spans));
    loop {
        let grown = grown_since(requests, plan, &spans, &tables[checked..], parts).await?;
        let mut again = Vec::new();
        for table in &mut tables[checked..] {
            table.retain(|id, row| {
                let is_stuck = match row.wholeness() {
                    Wholeness::Whole if grown.contains(id) => false,
                    Wholeness::Whole => return true,
                    Wholeness::Unknown => false,
                    Wholeness::Changing => {
                        let latest = (row.changed_at, Instant::now());
                        let last_move = last_moves.entry(id.clone()).or_insert(latest);
                        if last_move.0 != latest.0 {
                            *last_move = latest;
                        }
                        last_move.1.elapsed() >= STUCK_AFTER || requests.has_given_up_on(id)
                    }
                    Wholeness::CutShort => true,
                };
                if is_stuck {
                    requests.give_up_on(id)
                } else {
                    again.push(id.clone())
                }
                false
            });
        }
        if again.is_empty() {
            return Ok(tables);
        }
        if again.iter().any(|id| last_moves.contains_key(id)) {
            sleep(PAUSE).await;
        }
        again.sort_unstable();
        let again: Vec<_> = again.iter().map(|id| &**id).collect();
        let parts = Parts { record: true, ..parts };
        spans = if parts.copies { span::by_name(&again) } else { span::cover(&again) }.into();
        requests.check_readable(plan.folders(parts)).await?;
        checked = tables.len();
        tables.extend(snapshots(requests, plan, &spans, Some(&again), parts).await?);
    }
}

/// The hosts that have a value by now which their rows lack.
///
/// Consul refuses a transaction that names a missing key, so it is sent again without that key. A host that was
/// read by name, and gained values between the two, would have only some of its new ones.
async fn grown_since(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    spans: &[Span],
    tables: &[Table],
    parts: Parts,
) -> Result<HashSet<Box<str>>, Error> {
    if !parts.values || plan.functions.len() < 2 {
        return Ok(HashSet::default());
    }
    let mut lacking = Vec::new();
    for span in spans {
        let Span::Host(id) = span else { continue };
        let Some(row) = tables.iter().find_map(|table| table.get(id.as_str())) else { continue };
        if row.took_all_values()
            && row.session.is_some()
            && plan.functions.iter().any(|own| row.has(own.position))
        {
            let functions = plan.functions.iter().filter(|own| own.has_values && !row.has(own.position));
            lacking.extend(
                functions.map(|own| Read::Key(plan.prefix.folder(&Column::Data(own.name.clone())) + id)),
            );
        }
    }
    let holders = lacking.chunks(MAX_TXN_OPS).map(async |reads| {
        let mut ids = Vec::new();
        let note =
            |entry: Entry| ids.extend(Session::of(&entry).and(entry.key.rsplit('/').next()).map(Box::from));
        requests.entries(reads, note).await?;
        Ok::<_, Error>(ids)
    });
    Ok(try_join_all(holders).await?.into_iter().flatten().collect())
}

async fn snapshots(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    spans: &[Span],
    wanted: Option<&[&str]>,
    parts: Parts,
) -> Result<Vec<Table>, Error> {
    let snapshots = batches(plan, spans, parts).into_iter().map(async |batch| {
        let builder = TableBuilder::new(plan, parts, wanted.map(|ids| span::ids_within(batch.spans, ids)));
        let mut table = requests.table(batch.reads, builder).await?;
        // The read of a sparse folder may have strayed into other batches.
        if wanted.is_none() {
            table.retain(|id, row| row.extra().is_none() || batch.spans.iter().any(|span| span.takes_in(id)));
        }
        Ok(table)
    });
    try_join_all(snapshots).await
}
