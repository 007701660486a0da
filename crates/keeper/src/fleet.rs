//! The little that a keeper has to know of every host. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::{Entry, SessionId};
use consul_mine_layout::{
    Column, DownNote, Eviction, FORMAT, FunctionName, HostId, HostRecord, Lasting, Manifest,
    NoLongerPublished, Prefix, Presence, Remember, State, index,
};
use serde::de::DeserializeOwned;

/// A keeper may take this long over a host that is due: a rest, a short hold, and another rest.
const SECONDS_TO_FORGET: u64 = 90;
/// What a subnet is matched against. Hosts publish them by default, and the index leaves them out.
const ADDRESS_GRAINS: [&str; 2] = ["ipv4", "ipv6"];
/// Salt gives every host this grain, and it is private by default. So every minion stops publishing it at an upgrade.
const UNCHOSEN_GRAIN: &str = "kernelparams";

#[derive(Debug, Default)]
pub struct Fleet {
    pub(crate) live: BTreeMap<HostId, Live>,
    /// The grain paths that some live host publishes, as far as the records tell.
    pub(crate) published_paths: BTreeSet<String>,
    pub(crate) manifests: BTreeMap<HostId, ManifestKey>,
    pub(crate) notes: BTreeMap<HostId, NoteKey>,
    pub(crate) evictions: BTreeMap<HostId, EvictionKey>,
    pub(crate) unindexed: BTreeSet<HostId>,
}

/// A host whose record a session holds.
#[derive(Debug)]
pub(crate) struct Live {
    pub index: u64,
    pub session: SessionId,
    pub presence: Presence,
    pub withheld_grains: Vec<String>,
    pub no_longer_published: NoLongerPublished,
}

#[derive(Debug)]
pub(crate) struct ManifestKey {
    pub index: u64,
    pub kind: ManifestKind,
}

#[derive(Debug)]
pub(crate) enum ManifestKind {
    /// It outlives the session that wrote it, by two days or for good.
    Lasting { session: String, stopped: Option<u64> },
    /// It goes with that session.
    Passing,
    /// Corrupt, or in a newer format.
    Unreadable,
}

#[derive(Debug)]
pub(crate) struct NoteKey {
    pub index: u64,
    /// `None` if it is corrupt.
    pub note: Option<DownNote>,
}

#[derive(Debug)]
pub(crate) struct EvictionKey {
    pub index: u64,
    pub since: Option<u64>,
}

/// How many hosts there are of each sort.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub states: BTreeMap<State, usize>,
    /// Counts live hosts only.
    pub failing: BTreeMap<FunctionName, usize>,
    pub unindexed: usize,
    /// See [`Fleet::withholding`].
    pub withholding: usize,
    /// See [`Fleet::overdue`].
    pub overdue: usize,
    /// See [`Fleet::publishing_less`].
    pub publishing_less: usize,
}

impl Fleet {
    /// Takes in a key, and ignores one of another sort.
    pub(crate) fn add(&mut self, prefix: &Prefix, entry: &Entry) {
        let index = entry.modify_index;
        match (prefix.parse_key(&entry.key), holder(entry)) {
            (Some((Column::Hosts, id)), Some(session)) => self.add_record(id, session, entry),
            (Some((Column::Unindexed, id)), Some(_)) => _ = self.unindexed.insert(id),
            _ => {}
        }
        match prefix.parse_lasting_key(&entry.key) {
            Some((Lasting::Manifest, id)) => {
                self.manifests.insert(id, ManifestKey { index, kind: ManifestKind::of(entry) });
            }
            Some((Lasting::DownNote, id)) => {
                _ = self.notes.insert(id, NoteKey { index, note: read_json(entry) })
            }
            Some((Lasting::Eviction, id)) => {
                let since = read_json(entry).and_then(|eviction: Eviction| eviction.since);
                self.evictions.insert(id, EvictionKey { index, since });
            }
            _ => {}
        }
    }

    fn add_record(&mut self, id: HostId, session: &str, entry: &Entry) {
        let record = entry.decode().ok().and_then(|value| HostRecord::parse(&value).ok()).unwrap_or_default();
        let indexed = record.keys.iter().filter_map(|key| index::path_of(&Column::parse(key)?));
        let paths = indexed.chain(ADDRESS_GRAINS.map(String::from));
        self.published_paths.extend(paths.filter(|path| !record.withheld_grains.contains(path)));
        let live = Live {
            index: entry.modify_index,
            session: SessionId(session.to_owned()),
            presence: Presence::live(&record),
            withheld_grains: record.withheld_grains,
            no_longer_published: record.no_longer_published,
        };
        self.live.insert(id, live);
    }

    /// `None` for a host that Consul does not know, or whose manifest cannot be read.
    pub fn state(&self, id: &HostId) -> Option<State> {
        self.state_and_since(id).map(|(state, _)| state)
    }

    pub(crate) fn state_and_since(&self, id: &HostId) -> Option<(State, Option<u64>)> {
        if let Some(eviction) = self.evictions.get(id) {
            return Some((State::Evicted, eviction.since));
        }
        if let Some(live) = self.live.get(id) {
            return Some((live.presence.state, live.presence.since));
        }
        match self.manifests.get(id)?.kind {
            ManifestKind::Lasting { stopped: Some(since), .. } => Some((State::Stopped, Some(since))),
            ManifestKind::Lasting { .. } => Some((State::Down, self.note(id).map(|note| note.since))),
            ManifestKind::Passing | ManifestKind::Unreadable => None,
        }
    }

    pub(crate) fn ids(&self) -> BTreeSet<&HostId> {
        self.live.keys().chain(self.manifests.keys()).chain(self.evictions.keys()).collect()
    }

    pub(crate) fn is_away(&self, id: &HostId) -> bool {
        matches!(self.state(id), Some(State::Down | State::Stopped))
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

    /// The keepers' note of a host, if it has been away ever since.
    pub(crate) fn note(&self, id: &HostId) -> Option<DownNote> {
        let note = self.notes.get(id)?.note?;
        let stands = self.manifest_index(id) == Some(note.manifest_index) && !self.live.contains_key(id);
        stands.then_some(note)
    }

    /// The hosts that a keeper should have forgotten by `now`. Its log has the cause, unless it has stopped.
    pub fn overdue(&self, now: u64) -> impl Iterator<Item = &HostId> {
        self.notes
            .keys()
            .filter(move |id| self.note(id).is_some_and(|note| note.stuck || is_past_due(&note, now)))
    }

    /// The served hosts that withhold a grain which others publish, each with such a grain. A query by that grain
    /// cannot judge them, so it fails.
    pub fn withholding(&self) -> impl Iterator<Item = (&HostId, &str)> {
        let served = self.live.iter().filter(|(_, live)| live.presence.state == State::Up);
        served.filter_map(|(id, live)| {
            let path = live.withheld_grains.iter().find(|path| self.published_paths.contains(*path))?;
            Some((id, path.as_str()))
        })
    }

    /// The live hosts that have stopped publishing something at an upgrade.
    pub fn no_longer_published(&self) -> impl Iterator<Item = (&HostId, &NoLongerPublished)> {
        self.live
            .iter()
            .map(|(id, live)| (id, &live.no_longer_published))
            .filter(|(_, lost)| !lost.is_empty())
    }

    /// Those of them that have stopped publishing something which an operator chose to publish.
    pub fn publishing_less(&self) -> impl Iterator<Item = &HostId> {
        let was_chosen = |lost: &NoLongerPublished| {
            !lost.functions.is_empty() || lost.grains.iter().any(|name| name != UNCHOSEN_GRAIN)
        };
        self.no_longer_published().filter(move |(_, lost)| was_chosen(lost)).map(|(id, _)| id)
    }

    /// The hosts that have a record, whether or not they are served.
    pub fn live_ids(&self) -> impl ExactSizeIterator<Item = &HostId> {
        self.live.keys()
    }

    pub fn hosts_in(&self, state: State) -> impl Iterator<Item = &HostId> {
        self.ids().into_iter().filter(move |id| self.state(id) == Some(state))
    }

    pub fn counts(&self, now: u64) -> Counts {
        let mut counts = Counts {
            unindexed: self.unindexed.len(),
            withholding: self.withholding().count(),
            overdue: self.overdue(now).count(),
            publishing_less: self.publishing_less().count(),
            ..Counts::default()
        };
        for state in self.ids().into_iter().filter_map(|id| self.state(id)) {
            *counts.states.entry(state).or_default() += 1;
        }
        for name in self.live.values().flat_map(|live| &live.presence.failing) {
            *counts.failing.entry(name.clone()).or_default() += 1;
        }
        counts
    }
}

pub(crate) fn is_past_due(note: &DownNote, now: u64) -> bool {
    note.due.is_some_and(|due| now.saturating_sub(due) > SECONDS_TO_FORGET)
}

impl ManifestKind {
    fn of(entry: &Entry) -> Self {
        match read_manifest(entry) {
            Some(manifest) if manifest.remember(holder(entry)) == Remember::Never => Self::Passing,
            Some(manifest) => Self::Lasting { session: manifest.session, stopped: manifest.stopped },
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
