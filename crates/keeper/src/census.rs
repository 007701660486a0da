//! The little that a keeper has to know of every host. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::{Entry, SessionId};
use consul_mine_layout::{
    Column, FORMAT, FunctionName, HostId, HostRecord, Lasting, Manifest, Prefix, Presence, Sighting, State,
};
use serde::de::DeserializeOwned;

#[derive(Debug, Default)]
pub struct Census {
    pub(crate) live: BTreeMap<HostId, Live>,
    pub(crate) manifests: BTreeMap<HostId, ManifestKey>,
    pub(crate) sightings: BTreeMap<HostId, SightingKey>,
    /// The index of each eviction.
    pub(crate) evictions: BTreeMap<HostId, u64>,
    pub(crate) unindexed: BTreeSet<HostId>,
}

/// A host whose record a session holds.
#[derive(Debug)]
pub(crate) struct Live {
    pub index: u64,
    pub session: SessionId,
    pub state: State,
    pub failing: Vec<FunctionName>,
}

#[derive(Debug)]
pub(crate) struct ManifestKey {
    pub index: u64,
    pub kind: ManifestKind,
}

#[derive(Debug)]
pub(crate) enum ManifestKind {
    /// It outlives the session that wrote it.
    Lasting { session: String, stopped: bool },
    /// It goes with its session.
    Held,
    /// Corrupt, or in a newer format.
    Unreadable,
}

#[derive(Debug)]
pub(crate) struct SightingKey {
    pub index: u64,
    /// `None` if it is corrupt.
    pub sighting: Option<Sighting>,
}

/// How many hosts there are of each sort.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub states: BTreeMap<State, usize>,
    /// Counts live hosts only.
    pub failing: BTreeMap<FunctionName, usize>,
    pub unindexed: usize,
}

impl Census {
    /// Takes in a key, and ignores one of another sort.
    pub(crate) fn add(&mut self, prefix: &Prefix, entry: &Entry) {
        let index = entry.modify_index;
        match (prefix.parse_key(&entry.key), holder(entry)) {
            (Some((Column::Hosts, id)), Some(session)) => {
                let record = entry.decode().ok().and_then(|value| HostRecord::parse(&value).ok());
                let presence = Presence::live(&record.unwrap_or_default());
                let session = SessionId(session.to_owned());
                self.live
                    .insert(id, Live { index, session, state: presence.state, failing: presence.failing });
            }
            (Some((Column::Unindexed, id)), Some(_)) => _ = self.unindexed.insert(id),
            _ => {}
        }
        match prefix.parse_lasting_key(&entry.key) {
            Some((Lasting::Manifest, id)) => {
                self.manifests.insert(id, ManifestKey { index, kind: ManifestKind::of(entry) });
            }
            Some((Lasting::Sighting, id)) => {
                self.sightings.insert(id, SightingKey { index, sighting: read_json(entry) });
            }
            Some((Lasting::Eviction, id)) => _ = self.evictions.insert(id, index),
            _ => {}
        }
    }

    /// `None` for a host that Consul does not know, or whose manifest cannot be read.
    pub fn state(&self, id: &HostId) -> Option<State> {
        if self.evictions.contains_key(id) {
            return Some(State::Evicted);
        }
        if let Some(live) = self.live.get(id) {
            return Some(live.state);
        }
        match self.manifests.get(id)?.kind {
            ManifestKind::Lasting { stopped: true, .. } => Some(State::Stopped),
            ManifestKind::Lasting { stopped: false, .. } => Some(State::Down),
            ManifestKind::Held | ManifestKind::Unreadable => None,
        }
    }

    pub(crate) fn manifest_index(&self, id: &HostId) -> Option<u64> {
        self.manifests.get(id).map(|manifest| manifest.index)
    }

    /// Whether a live host's manifest is from an earlier session, as under an agent that keeps no copies.
    pub(crate) fn is_outdated(&self, id: &HostId) -> bool {
        match (self.live.get(id), self.manifests.get(id).map(|manifest| &manifest.kind)) {
            (Some(live), Some(ManifestKind::Lasting { session, .. })) => live.session.0 != *session,
            _ => false,
        }
    }

    /// When a keeper first saw the host away, if it has been away ever since.
    pub(crate) fn away_since(&self, id: &HostId) -> Option<u64> {
        let sighting = self.sightings.get(id)?.sighting?;
        let stands = self.manifest_index(id) == Some(sighting.manifest_index) && !self.live.contains_key(id);
        stands.then_some(sighting.since)
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally { unindexed: self.unindexed.len(), ..Tally::default() };
        let ids: BTreeSet<_> =
            self.live.keys().chain(self.manifests.keys()).chain(self.evictions.keys()).collect();
        for state in ids.into_iter().filter_map(|id| self.state(id)) {
            *tally.states.entry(state).or_default() += 1;
        }
        for name in self.live.values().flat_map(|live| &live.failing) {
            *tally.failing.entry(name.clone()).or_default() += 1;
        }
        tally
    }
}

impl ManifestKind {
    fn of(entry: &Entry) -> Self {
        match read_manifest(entry) {
            _ if holder(entry).is_some() => Self::Held,
            Some(manifest) => {
                Self::Lasting { session: manifest.session, stopped: manifest.stopped.is_some() }
            }
            None => Self::Unreadable,
        }
    }
}

pub(crate) fn read_manifest(entry: &Entry) -> Option<Manifest> {
    Manifest::parse(&entry.decode().ok()?).ok().filter(|_| entry.flags <= FORMAT)
}

pub(crate) fn read_json<T: DeserializeOwned>(entry: &Entry) -> Option<T> {
    serde_json::from_slice(&entry.decode().ok()?).ok()
}

/// The session that holds a key.
pub(crate) fn holder<'a>(entry: &Entry<'a>) -> Option<&'a str> {
    entry.session.filter(|session| !session.is_empty())
}
