//! Reads what hosts say of themselves, to tell why they have joined or left an answer.

use std::collections::BTreeMap;

use consul_mine_client::{self as client, Entry, MAX_TXN_OPS, Read};
use consul_mine_layout::refill::{Cause, Return};
use consul_mine_layout::{Column, HostId, Lasting};
use consul_mine_read::{Error, LiveRecord, Mine, Query, States, common_prefix_of};
use consul_mine_target::Grains;

pub type ByDatacenter = BTreeMap<String, Evidence>;

/// Of one datacenter.
#[derive(Debug, Default)]
pub struct Evidence {
    pub hosts: BTreeMap<HostId, Facts>,
    /// The token may not read the records, so that every departure looks like an expiry.
    pub lacks_records: bool,
    /// The lowest index at which a host says that it came back to a Consul that had lost everything.
    pub wiped_at: Option<u64>,
}

/// Of one host.
#[derive(Debug, Default)]
pub struct Facts {
    pub is_evicted: bool,
    pub record: Option<LiveRecord>,
    /// Read only where there is a record.
    pub grains: Option<GrainFacts>,
    /// The index at which it said that it has put back what Consul lost.
    pub returned_at: Option<u64>,
}

#[derive(Debug)]
pub struct GrainFacts {
    pub changed_at: u64,
    pub match_target: bool,
}

impl Facts {
    /// The index of the host's latest word. `None` if it has no session.
    pub fn changed_at(&self) -> Option<u64> {
        let grains_at = self.grains.as_ref().map_or(0, |grains| grains.changed_at);
        Some(self.record.as_ref()?.changed_at.max(grains_at).max(self.returned_at.unwrap_or(0)))
    }
}

pub async fn gather(mine: &Mine, query: &Query, ids: &[HostId]) -> Result<Evidence, Error> {
    let (records, lacks_records) = match mine.records(ids).await {
        Err(Error::Consul(client::Error::Denied { .. })) => (BTreeMap::new(), true),
        records => (records?, false),
    };
    let mut evidence = mine.patiently(|| beside_records(&records, mine, query, ids)).await?;
    for (id, record) in records {
        evidence.hosts.entry(id).or_default().record = Some(record);
    }
    Ok(Evidence { lacks_records, ..evidence })
}

async fn beside_records(
    records: &BTreeMap<HostId, LiveRecord>,
    mine: &Mine,
    query: &Query,
    ids: &[HostId],
) -> Result<Evidence, Error> {
    let prefix = &mine.prefix;
    let evictions: Vec<_> = ids.iter().map(|id| prefix.lasting_key(&Lasting::Eviction, id)).collect();
    // Unlike a key, a prefix that is missing does not fail the transaction.
    let mut reads = vec![
        Read::Tree(common_prefix_of(evictions.iter().map(String::as_str)).to_owned()),
        Read::Tree(prefix.folder(&Column::Returned)),
    ];
    for (id, live) in records {
        let is_out = live.record.as_ref().is_some_and(|record| record.out.is_some());
        if !is_out {
            reads.push(Read::Key(prefix.key(&Column::Grains, id)));
        } else if query.states != States::Up {
            reads.push(Read::Key(prefix.lasting_key(&Lasting::Copy(Column::Grains), id)));
        }
    }

    let mut evidence = Evidence::default();
    let mut note = |entry: Entry| match (prefix.parse_key(&entry.key), prefix.parse_lasting_key(&entry.key)) {
        (_, Some((Lasting::Eviction, id))) => evidence.hosts.entry(id).or_default().is_evicted = true,
        (Some((Column::Grains, id)), _) | (_, Some((Lasting::Copy(Column::Grains), id))) => {
            let grains = judge_grains(&entry, &id, query);
            evidence.hosts.entry(id).or_default().grains = grains;
        }
        (Some((Column::Returned, id)), _) if entry.session.is_some() => {
            evidence.hosts.entry(id).or_default().returned_at = Some(entry.modify_index);
            if tells_of_a_wipe(&entry) {
                evidence.wiped_at = evidence.wiped_at.into_iter().chain([entry.modify_index]).min();
            }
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

fn tells_of_a_wipe(entry: &Entry) -> bool {
    let word = entry.decode().ok().and_then(|bytes| Return::parse(&bytes));
    // A host that keeps no copies cannot tell a wipe from the end of its session.
    word.is_some_and(|word| word.cause == Cause::Wiped || (word.cause == Cause::Expired && !word.remembered))
}

fn judge_grains(entry: &Entry, id: &HostId, query: &Query) -> Option<GrainFacts> {
    let grains: Grains = serde_json::from_slice(&entry.decode().ok()?).ok()?;
    let match_target = query.target.matches(id.as_str(), &grains).ok()?;
    Some(GrainFacts { changed_at: entry.modify_index, match_target })
}
