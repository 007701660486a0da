//! Takes hosts out of the mine for good: forgetting and eviction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_client::{Error, Kv, MAX_TXN_OPS, Read};
use consul_mine_layout::{Column, HostId, Lasting, LastingFolder, Manifest, Prefix, State};
use consul_mine_target::Grains;
use tokio::time::sleep;

use crate::Fleet;
use crate::fleet::{read_json, read_manifest};
use crate::read::Reading;
use crate::sweep::{remove_nodes, sweep, unknown_hosts_with_nodes};
use crate::writes::{HostKeys, Transaction};

/// An agent that is just starting may have looked for its mark a moment too early. It gets this long to
/// write its record, so that there is a session to end.
const FIRST_WRITE: Duration = Duration::from_secs(1);

/// What is read of a host before it is erased.
pub(crate) struct Copies {
    manifest_index: u64,
    /// Empty if it cannot be read.
    pub manifest: Manifest,
    pub grains: Option<Grains>,
}

impl Copies {
    /// `None` if the host has no manifest, or has been back since the fleet was read.
    pub async fn read(kv: &impl Kv, host: &HostKeys<'_>, fleet: &Fleet) -> Result<Option<Self>, Error> {
        let Some(manifest_index) = fleet.manifest_index(host.id) else { return Ok(None) };
        let (manifest_key, grains_key) =
            (host.key(&Lasting::Manifest), host.key(&Lasting::Copy(Column::Grains)));
        // A record that the token may not read looks like that of a dead host.
        kv.probe(&host.prefix.key(&Column::Hosts, host.id)).await?;
        let (mut manifest, mut grains) = (None, None);
        let reads = [Read::Key(manifest_key.clone()), Read::Key(grains_key)];
        let reading = kv.complete_snapshot(&reads, |entry| {
            if entry.key != manifest_key {
                grains = read_json(&entry);
            } else if entry.modify_index == manifest_index {
                manifest = Some(read_manifest(&entry).unwrap_or_default());
            }
        });
        reading.await?;
        let Some(manifest) = manifest else { return Ok(None) };
        let grains = grains.filter(|_| manifest.names(&Column::Grains));
        Ok(Some(Self { manifest_index, manifest, grains }))
    }

    /// False if the host has been back, or someone else was first.
    pub async fn erase(&self, kv: &impl Kv, host: &HostKeys<'_>) -> Result<bool, Error> {
        let (erasure, other_hints) = host.erase(self.manifest_index, &self.manifest.hints);
        if !erasure.apply(kv).await? {
            return Ok(false);
        }
        for transaction in other_hints {
            transaction.apply(kv).await?;
        }
        Ok(true)
    }
}

async fn erase(kv: &impl Kv, host: &HostKeys<'_>, fleet: &Fleet) -> Result<bool, Error> {
    match Copies::read(kv, host, fleet).await? {
        Some(copies) => copies.erase(kv, host).await,
        None => Ok(false),
    }
}

/// What `forget` did about one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forgotten {
    Erased,
    /// It had only keys that no reader uses, or it lives on without its copies. Those are gone.
    Swept,
    /// It is alive or evicted, and stays so.
    Refused(State),
    /// It came back, or someone else erased it, in the same moment.
    Changed,
    Unknown,
}

/// Erases those of the hosts that are down or stopped, and sweeps the mine.
pub async fn forget(
    kv: &impl Kv,
    prefix: &Prefix,
    ids: &BTreeSet<HostId>,
) -> Result<BTreeMap<HostId, Forgotten>, Error> {
    let reading = Reading::default().refreshed(kv, prefix).await?;
    let fleet = &reading.fleet;
    let mut outcomes = BTreeMap::new();
    for id in ids {
        let is_alive = fleet.live.contains_key(id);
        let outcome = if !fleet.manifests.contains_key(id) || (is_alive && !fleet.is_outdated(id)) {
            fleet.state(id).map_or(Forgotten::Unknown, Forgotten::Refused)
        } else if !erase(kv, &HostKeys { prefix, id }, fleet).await? {
            Forgotten::Changed
        } else if is_alive {
            Forgotten::Swept
        } else {
            Forgotten::Erased
        };
        outcomes.insert(id.clone(), outcome);
    }
    let fleet = reading.refreshed(kv, prefix).await?.fleet;
    for (id, swept) in sweep(kv, prefix, &fleet).await? {
        if let Some(outcome @ Forgotten::Unknown) = outcomes.get_mut(&id) {
            swept?;
            *outcome = Forgotten::Swept;
        }
    }
    remove_nodes(kv, prefix, &(ids & &unknown_hosts_with_nodes(kv, &fleet).await?)).await?;
    Ok(outcomes)
}

/// What `evict` did about one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evicted {
    Now,
    Already,
    /// Its agent has published since its eviction, or under a session that is not its own to end.
    StillPublishing,
}

/// Marks the hosts as evicted, ends their sessions and erases their copies. It is safe to run again.
pub async fn evict(
    kv: &impl Kv,
    prefix: &Prefix,
    ids: &BTreeSet<HostId>,
    now: u64,
) -> Result<BTreeMap<HostId, Evicted>, Error> {
    let reading = Reading::default().refreshed(kv, prefix).await?;
    let outcome = |id| match (reading.fleet.evictions.get(id), reading.fleet.live.get(id)) {
        (None, _) => Evicted::Now,
        (Some(mark), Some(live)) if live.index > mark.index => Evicted::StillPublishing,
        (Some(_), _) => Evicted::Already,
    };
    let mut outcomes: BTreeMap<_, _> = ids.iter().map(|id| (id.clone(), outcome(id))).collect();

    // The marks come first: an agent that loses its session looks for its own before it publishes again.
    let unmarked: Vec<_> = ids.iter().filter(|id| outcomes[*id] == Evicted::Now).collect();
    for ids in unmarked.chunks(MAX_TXN_OPS) {
        Transaction::joined(ids.iter().map(|id| HostKeys { prefix, id }.evict(now))).apply(kv).await?;
    }
    if unmarked.iter().any(|id| !reading.fleet.live.contains_key(*id)) {
        sleep(FIRST_WRITE).await;
    }
    let reading = reading.refreshed(kv, prefix).await?;
    for (id, outcome) in &mut outcomes {
        // To end the session of an agent that ignores its mark would only make the host come and go.
        let Some(live) = reading.fleet.live.get(id).filter(|_| *outcome != Evicted::StillPublishing) else {
            continue;
        };
        // A host can lock its record with any session whose id it knows, such as another host's.
        match kv.session(&live.session).await? {
            Some(session) if !session.name.is_empty() && session.name != prefix.session_name(id) => {
                *outcome = Evicted::StillPublishing;
            }
            _ => kv.destroy_session(&live.session).await?,
        }
    }
    let reading = reading.refreshed(kv, prefix).await?;
    for id in ids {
        erase(kv, &HostKeys { prefix, id }, &reading.fleet).await?;
    }
    let fleet = reading.refreshed(kv, prefix).await?.fleet;
    remove_nodes(kv, prefix, &(ids & &unknown_hosts_with_nodes(kv, &fleet).await?)).await?;
    Ok(outcomes)
}

/// Removes the hosts' evictions, so that their agents publish again. Returns those that had one.
pub async fn lift(kv: &impl Kv, prefix: &Prefix, ids: &BTreeSet<HostId>) -> Result<Vec<HostId>, Error> {
    let evicted = evictions(kv, prefix).await?;
    let (marked, unmarked): (Vec<_>, Vec<_>) = ids.iter().cloned().partition(|id| evicted.contains(id));
    for ids in marked.chunks(MAX_TXN_OPS) {
        Transaction::joined(ids.iter().map(|id| HostKeys { prefix, id }.lift())).apply(kv).await?;
    }
    // So that a token which may not write marks is told so, whether or not there is one.
    if let Some(id) = unmarked.first() {
        HostKeys { prefix, id }.check_not_evicted().apply(kv).await?;
    }
    Ok(marked)
}

/// The hosts that are evicted. This costs nothing for the other hosts.
pub async fn evictions(kv: &impl Kv, prefix: &Prefix) -> Result<BTreeSet<HostId>, Error> {
    let folder = prefix.lasting_folder(LastingFolder::Evicted);
    kv.probe(&folder).await?;
    let keys = kv.keys(&folder).await?;
    Ok(keys.iter().filter_map(|key| prefix.parse_lasting_key(key)).map(|(_, id)| id).collect())
}
