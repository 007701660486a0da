//! Takes hosts out of the mine for good: forgetting and eviction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_client::{Client, Error, MAX_TXN_OPS, Read};
use consul_mine_layout::{Column, HostId, Lasting, LastingFolder, Manifest, Prefix, State};
use consul_mine_target::Grains;
use tokio::time::sleep;

use crate::census::{read_json, read_manifest};
use crate::change::{Change, HostKeys};
use crate::survey::Survey;
use crate::sweep::sweep;
use crate::{Census, Store};

/// An agent that is just starting may have looked for its mark a moment too early. It gets this long to
/// write its record, so that there is a session to end.
const FIRST_WRITE: Duration = Duration::from_secs(1);

/// What is read of a host before it is erased.
pub(crate) struct Remains {
    manifest_index: u64,
    /// Empty if it cannot be read.
    pub manifest: Manifest,
    pub grains: Option<Grains>,
}

impl Remains {
    /// `None` if the host has no manifest, or has been back since the census.
    pub async fn read(
        store: &impl Store,
        host: &HostKeys<'_>,
        census: &Census,
    ) -> Result<Option<Self>, Error> {
        let Some(manifest_index) = census.manifest_index(host.id) else { return Ok(None) };
        let (manifest_key, grains_key) =
            (host.key(&Lasting::Manifest), host.key(&Lasting::Copy(Column::Grains)));
        // A record that the token may not read looks like that of a dead host.
        store.probe(&host.prefix.key(&Column::Hosts, host.id)).await?;
        let (mut manifest, mut grains) = (None, None);
        let reads = [Read::Key(manifest_key.clone()), Read::Key(grains_key)];
        let reading = store.snapshot(&reads, |entry| {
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
    pub async fn erase(&self, store: &impl Store, host: &HostKeys<'_>) -> Result<bool, Error> {
        let (erasure, other_hints) = host.erase(self.manifest_index, &self.manifest.hints);
        if !erasure.apply(store).await? {
            return Ok(false);
        }
        for change in other_hints {
            change.apply(store).await?;
        }
        Ok(true)
    }
}

async fn erase(store: &impl Store, host: &HostKeys<'_>, census: &Census) -> Result<bool, Error> {
    match Remains::read(store, host, census).await? {
        Some(remains) => remains.erase(store, host).await,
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
    store: &impl Store,
    prefix: &Prefix,
    ids: &BTreeSet<HostId>,
) -> Result<BTreeMap<HostId, Forgotten>, Error> {
    let survey = Survey::default().refreshed(store, prefix).await?;
    let census = &survey.census;
    let mut outcomes = BTreeMap::new();
    for id in ids {
        let is_alive = census.live.contains_key(id);
        let outcome = if !census.manifests.contains_key(id) || (is_alive && !census.is_outdated(id)) {
            census.state(id).map_or(Forgotten::Unknown, Forgotten::Refused)
        } else if !erase(store, &HostKeys { prefix, id }, census).await? {
            Forgotten::Changed
        } else if is_alive {
            Forgotten::Swept
        } else {
            Forgotten::Erased
        };
        outcomes.insert(id.clone(), outcome);
    }
    for id in sweep(store, prefix, &survey.refreshed(store, prefix).await?.census).await? {
        if let Some(outcome @ Forgotten::Unknown) = outcomes.get_mut(&id) {
            *outcome = Forgotten::Swept;
        }
    }
    Ok(outcomes)
}

/// What `evict` did about one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evicted {
    Now,
    Already,
    /// Its agent has published since its eviction, so it does not obey one.
    StillPublishing,
}

/// Marks the hosts as evicted, ends their sessions and erases their copies. It is safe to run again.
pub async fn evict(
    client: &Client,
    prefix: &Prefix,
    ids: &BTreeSet<HostId>,
    now: u64,
) -> Result<BTreeMap<HostId, Evicted>, Error> {
    let survey = Survey::default().refreshed(client, prefix).await?;
    let outcome = |id| match (survey.census.evictions.get(id), survey.census.live.get(id)) {
        (None, _) => Evicted::Now,
        (Some(evicted_at), Some(live)) if live.index > *evicted_at => Evicted::StillPublishing,
        (Some(_), _) => Evicted::Already,
    };
    let outcomes: BTreeMap<_, _> = ids.iter().map(|id| (id.clone(), outcome(id))).collect();

    // The marks come first: an agent that loses its session looks for its own before it publishes again.
    let unmarked: Vec<_> = ids.iter().filter(|id| outcomes[*id] == Evicted::Now).collect();
    for ids in unmarked.chunks(MAX_TXN_OPS) {
        Change::joined(ids.iter().map(|id| HostKeys { prefix, id }.evict(now))).apply(client).await?;
    }
    if unmarked.iter().any(|id| !survey.census.live.contains_key(*id)) {
        sleep(FIRST_WRITE).await;
    }
    let survey = survey.refreshed(client, prefix).await?;
    // To end the session of an agent that ignores its mark would only make the host come and go.
    for id in ids.iter().filter(|id| outcomes[*id] != Evicted::StillPublishing) {
        if let Some(live) = survey.census.live.get(id) {
            client.destroy_session(&live.session).await?;
        }
    }
    let survey = survey.refreshed(client, prefix).await?;
    for id in ids {
        erase(client, &HostKeys { prefix, id }, &survey.census).await?;
    }
    Ok(outcomes)
}

/// Removes the hosts' evictions, so that their agents publish again. Returns those that had one.
pub async fn lift(store: &impl Store, prefix: &Prefix, ids: &BTreeSet<HostId>) -> Result<Vec<HostId>, Error> {
    let evicted: Vec<_> = evictions(store, prefix).await?.intersection(ids).cloned().collect();
    for ids in evicted.chunks(MAX_TXN_OPS) {
        Change::joined(ids.iter().map(|id| HostKeys { prefix, id }.lift())).apply(store).await?;
    }
    Ok(evicted)
}

/// The hosts that are evicted. Unlike a census, this costs nothing for the other hosts.
pub async fn evictions(store: &impl Store, prefix: &Prefix) -> Result<BTreeSet<HostId>, Error> {
    let folder = prefix.lasting_folder(LastingFolder::Evicted);
    store.probe(&folder).await?;
    let keys = store.keys(&folder).await?;
    Ok(keys.iter().filter_map(|key| prefix.parse_lasting_key(key)).map(|(_, id)| id).collect())
}
