//! What a Consul holds, and what a test can do to it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use consul_mine_client::{Error, Read, SessionId, SessionInfo, SessionSpec, Stored};
use tokio::sync::Notify;
use tokio::time::Instant;

/// The node of the Consul client, which is always in the catalog.
const CLIENT_NODE: &str = "client";

pub type Keys = BTreeMap<String, Stored>;
/// Looks at the keys after each change, and says what is wrong with them.
pub type Observer = Box<dyn FnMut(&Keys) -> Result<(), String>>;
type Abridge = fn(&[u8]) -> &[u8];

/// What a snapshot holds.
#[derive(Clone, Default)]
pub struct Data {
    pub keys: Keys,
    pub sessions: BTreeMap<SessionId, Session>,
    /// The nodes that were registered.
    pub nodes: BTreeSet<String>,
    /// The index at which each missing key was deleted.
    pub deleted: BTreeMap<String, u64>,
}

#[derive(Clone)]
pub struct Session {
    pub info: SessionInfo,
    pub ttl: Duration,
    pub expires: Instant,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Weather {
    /// Each request is answered at once, with no runtime.
    #[default]
    Instant,
    /// Each request takes some milliseconds.
    Calm,
    /// Requests fail, lose their replies or arrive late, but never four in a row.
    Stormy,
    /// Nothing is answered, and nothing expires.
    NoLeader,
    /// Nothing is answered, and sessions expire.
    CutOff,
}

#[derive(Default)]
pub struct World {
    pub data: Data,
    pub index: u64,
    pub weather: Weather,
    pub rng: fastrand::Rng,
    /// The token may neither read nor write the keys that start with one of these.
    pub denied: Vec<String>,
    /// The token may read these keys, and not write them.
    pub read_only: Vec<String>,
    /// The token may neither register these nodes, nor have sessions on them.
    pub denied_nodes: Vec<String>,
    /// As a server does that has just restarted, it answers 404 to every renewal.
    pub is_starting: bool,
    /// It is on another machine than its caller.
    pub is_remote: bool,
    /// In a storm, an `acquire` can arrive late too. No check can stop one, so this is not the rule.
    pub acquires_may_be_late: bool,
    /// Shortens the values that a snapshot has to encode, where a test's large ones would only take long.
    pub abridge: Option<Abridge>,

    /// Transactions that reached Raft.
    pub writes: u64,
    pub requests: u64,
    pub bytes_read: usize,
    pub entries_read: usize,
    /// Set this to `Some` to have the reads of each snapshot noted.
    pub reads: Option<Vec<Read>>,

    pub observers: Vec<Observer>,
    /// The first thing that an observer said. A panic in its place would end only the task that wrote.
    pub broken_promise: Option<String>,

    pub(crate) failures_in_a_row: u32,
    pub(crate) restores: u64,
    pub(crate) changes: Rc<Notify>,
}

impl Session {
    pub(crate) fn renew(&mut self) {
        self.expires = Instant::now() + self.ttl * 2;
    }
}

impl World {
    pub fn next_index(&mut self) -> u64 {
        self.index += 1;
        self.index
    }

    /// Sets a key in format 1, past all rights and locks. One that stays the same keeps its index.
    pub fn put(&mut self, key: &str, value: &[u8], session: Option<&str>) {
        let session = session.map(|id| SessionId(id.into()));
        let index = self.next_index();
        let old = self.data.keys.get(key).filter(|old| *old.value == *value && old.session == session);
        let index = old.map_or(index, |old| old.index);
        self.data.keys.insert(key.into(), Stored { value: value.into(), flags: 1, session, index });
        self.changed();
    }

    /// Deletes a key, past all rights and locks.
    pub fn delete(&mut self, key: &str) {
        if self.data.keys.remove(key).is_some() {
            let index = self.next_index();
            self.data.deleted.insert(key.into(), index);
            self.changed();
        }
    }

    /// Ends the sessions that `ends` picks, and deletes their keys.
    pub fn end_sessions(&mut self, ends: impl Fn(&SessionId, &Session) -> bool) {
        let ended: BTreeSet<_> =
            self.data.sessions.extract_if(.., |id, session| ends(id, session)).map(|(id, _)| id).collect();
        if !ended.is_empty() {
            let index = self.next_index();
            let held = self
                .data
                .keys
                .extract_if(.., |_, key| key.session.as_ref().is_some_and(|id| ended.contains(id)));
            self.data.deleted.extend(held.map(|(key, _)| (key, index)));
            self.changed();
        }
    }

    /// Also what a client's leave does, for the node `client`.
    pub fn remove_node(&mut self, name: &str) {
        self.data.nodes.remove(name);
        self.end_sessions(|_, session| session.info.node == name);
    }

    /// Restores a snapshot, which ends every wait. An empty one is a wipe.
    pub fn restore(&mut self, snapshot: Data) {
        self.data = snapshot;
        self.restores += 1;
        self.restart_timers();
        self.changes.notify_waiters();
    }

    /// What a new leader does.
    pub fn restart_timers(&mut self) {
        self.data.sessions.values_mut().for_each(Session::renew);
    }

    pub fn may_touch(&self, key: &str) -> bool {
        !self.denied.iter().any(|prefix| key.starts_with(prefix))
    }

    /// The keys that a read finds, and that the token may see.
    pub fn find<'a>(&'a self, read: &'a Read) -> impl Iterator<Item = (&'a String, &'a Stored)> {
        let found = self.data.keys.range(read.text().to_owned()..).take_while(|(key, _)| read.finds(key));
        found.filter(|(key, _)| self.may_touch(key))
    }

    /// The index of a blocking query. Where there never was a key, it is that of all of KV.
    pub(crate) fn index_of(&self, read: &Read) -> u64 {
        let deleted =
            self.data.deleted.range(read.text().to_owned()..).take_while(|(key, _)| read.finds(key));
        let indexes = self.find(read).map(|(_, key)| key.index).chain(deleted.map(|(_, index)| *index));
        indexes.max().unwrap_or(self.index).max(1)
    }

    pub(crate) fn expire(&mut self) {
        if self.weather != Weather::NoLeader {
            let now = Instant::now();
            self.end_sessions(|_, session| session.expires <= now);
        }
    }

    pub(crate) fn create_session(&mut self, spec: SessionSpec) -> Result<SessionId, Error> {
        let (ttl, node) = (spec.ttl(), spec.node.unwrap_or(CLIENT_NODE.into()));
        self.check_node(&node)?;
        if node != CLIENT_NODE && !self.data.nodes.contains(&node) {
            return Err(Error::Unavailable { status: 500, text: "Missing node registration".into() });
        }
        let id = SessionId(format!("session-{}", self.next_index()));
        let info = SessionInfo { name: spec.name, node };
        self.data.sessions.insert(id.clone(), Session { info, ttl, expires: Instant::now() + ttl * 2 });
        Ok(id)
    }

    pub(crate) fn check_node(&self, name: &str) -> Result<(), Error> {
        if self.denied_nodes.iter().any(|denied| denied == name) { Err(denied(name)) } else { Ok(()) }
    }

    pub(crate) fn check_session(&self, id: &SessionId) -> Result<(), Error> {
        self.data.sessions.get(id).map_or(Ok(()), |session| self.check_node(&session.info.node))
    }

    pub(crate) fn check_key(&self, key: &str) -> Result<(), Error> {
        if self.may_touch(key) { Ok(()) } else { Err(denied(key)) }
    }

    pub(crate) fn changed(&mut self) {
        if self.broken_promise.is_none() {
            self.broken_promise = self.observers.iter_mut().try_for_each(|look| look(&self.data.keys)).err();
        }
        self.changes.notify_waiters();
    }
}

pub(crate) fn denied(what: &str) -> Error {
    Error::Denied { what: what.into(), text: "Permission denied".into() }
}
