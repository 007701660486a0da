//! Reads what hosts say of themselves, to tell why they have joined or left an answer.

use std::collections::BTreeMap;

use consul_mine_client::{self as client, Entry, MAX_TXN_OPS, Read};
use consul_mine_layout::{Column, HostId, Lasting};
use consul_mine_target::Grains;

use crate::plan::common_start_of;
use consul_mine_read::{Error, LiveRecord, Mine, Query, States};

#[derive(Debug, Default)]
pub struct Evidence {
    pub is_evicted: bool,
    pub record: Option<LiveRecord>,
    /// Read only where there is a record.
    pub grains: Option<GrainsEvidence>,
}

#[derive(Debug)]
pub struct GrainsEvidence {
    pub changed_at: u64,
    pub match_target: bool,
}

pub async fn gather(mine: &Mine, query: &Query, ids: &[HostId]) -> Result<BTreeMap<HostId, Evidence>, Error> {
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let records = match mine.records(ids).await {
        // With a token for the values alone, every departure looks like an expiry.
        Err(Error::Consul(client::Error::Denied { .. })) => BTreeMap::new(),
        records => records?,
    };
    let mut evidence = mine.patiently(|| marks_and_grains(&records, mine, query, ids)).await?;
    for (id, record) in records {
        evidence.entry(id).or_default().record = Some(record);
    }
    Ok(evidence)
}

async fn marks_and_grains(
    records: &BTreeMap<HostId, LiveRecord>,
    mine: &Mine,
    query: &Query,
    ids: &[HostId],
) -> Result<BTreeMap<HostId, Evidence>, Error> {
    let prefix = &mine.prefix;
    let marks: Vec<_> = ids.iter().map(|id| prefix.lasting_key(&Lasting::Eviction, id)).collect();
    // Unlike a key, a prefix that is missing does not fail the transaction.
    let mut reads = vec![Read::Tree(common_start_of(marks.iter().map(String::as_str)).to_owned())];
    for (id, live) in records {
        let is_out = live.record.as_ref().is_some_and(|record| record.out.is_some());
        if !is_out {
            reads.push(Read::Key(prefix.key(&Column::Grains, id)));
        } else if query.states != States::Up {
            reads.push(Read::Key(prefix.lasting_key(&Lasting::Copy(Column::Grains), id)));
        }
    }

    let mut evidence: BTreeMap<HostId, Evidence> = BTreeMap::new();
    let mut note = |entry: Entry| match (prefix.parse_key(&entry.key), prefix.parse_lasting_key(&entry.key)) {
        (_, Some((Lasting::Eviction, id))) => evidence.entry(id).or_default().is_evicted = true,
        (Some((Column::Grains, id)), _) | (_, Some((Lasting::Copy(Column::Grains), id))) => {
            let grains = judge_grains(&entry, &id, query);
            evidence.entry(id).or_default().grains = grains;
        }
        _ => {}
    };
    for reads in reads.chunks(MAX_TXN_OPS) {
        match mine.client.snapshot(reads, &mut note).await {
            Ok(()) | Err(client::Error::Denied { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(evidence)
}

fn judge_grains(entry: &Entry, id: &HostId, query: &Query) -> Option<GrainsEvidence> {
    let grains: Grains = serde_json::from_slice(&entry.decode().ok()?).ok()?;
    let match_target = query.target.matches(id.as_str(), &grains).ok()?;
    Some(GrainsEvidence { changed_at: entry.modify_index, match_target })
}
