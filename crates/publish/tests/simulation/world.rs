//! What a Consul holds, and how it applies a transaction.

use std::collections::BTreeMap;
use std::time::Duration;

use consul_mine_client::{Error, MAX_TXN_BYTES, MAX_TXN_OPS, Op, OpError, SessionId};
use consul_mine_publish::Stored;
use tokio::time::Instant;

use crate::promises;

pub type Keys = BTreeMap<String, Stored>;
/// Looks at the keys after each change, and says what is wrong with them.
pub type Observer = Box<dyn FnMut(&Keys) -> Result<(), String>>;

#[derive(Clone, Default)]
pub struct Data {
    pub keys: Keys,
    /// Each session's TTL, and when it expires.
    pub sessions: BTreeMap<SessionId, (Duration, Instant)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Weather {
    #[default]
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
    pub weather: Weather,
    pub rng: fastrand::Rng,
    pub index: u64,
    pub failures_in_a_row: u32,
    /// The token may neither read nor write the keys that start with one of these.
    pub denied: Vec<&'static str>,
    /// As a server does that has just restarted, it answers 404 to every renewal.
    pub is_starting: bool,
    /// Transactions that reached Raft.
    pub writes: u64,
    pub requests: u64,
    pub bytes_read: usize,
    /// Someone else has changed a key, so the keys need not agree until they are repaired.
    pub tampered: bool,
    pub observers: Vec<Observer>,
    /// Kept rather than raised, since a panic in a publisher's task would end only that task.
    pub broken_promise: Option<String>,
}

/// An [`Op`] that can arrive after its sender has given up.
pub enum OwnedOp {
    /// A lock if it has a session.
    Put(String, Stored),
    Delete(String),
    DeleteTree(String),
    Check(String, Option<u64>),
}

impl OwnedOp {
    /// Panics on a transaction that Consul would refuse as too large.
    pub fn all(ops: &[Op]) -> Vec<Self> {
        let owned: Vec<_> = ops.iter().map(Self::from).collect();
        let size = |op: &Self| match op {
            Self::Put(key, stored) => Op::wire_bytes(key.len(), stored.value.len()),
            other => Op::wire_bytes(other.key().len(), 0),
        };
        assert!(ops.len() <= MAX_TXN_OPS && owned.iter().map(size).sum::<usize>() <= MAX_TXN_BYTES);
        owned
    }

    fn key(&self) -> &str {
        let (Self::Put(key, _) | Self::Delete(key) | Self::DeleteTree(key) | Self::Check(key, _)) = self;
        key
    }
}

impl From<&Op<'_>> for OwnedOp {
    fn from(op: &Op) -> Self {
        let stored = |value: &[u8], flags, session| Stored { value: value.into(), flags, session, index: 0 };
        match *op {
            Op::Lock { key, value, flags, session } => {
                Self::Put(key.into(), stored(value, flags, Some(session.clone())))
            }
            Op::Unlock { key, value, flags, .. } | Op::Set { key, value, flags } => {
                Self::Put(key.into(), stored(value, flags, None))
            }
            Op::Delete { key } => Self::Delete(key.into()),
            Op::DeleteTree { prefix } => Self::DeleteTree(prefix.into()),
            Op::Check { key, index } => Self::Check(key.into(), index),
        }
    }
}

impl World {
    pub fn expire(&mut self) {
        if self.weather != Weather::NoLeader {
            self.end_sessions(|_, expires| expires <= Instant::now());
        }
    }

    pub fn end_sessions(&mut self, ends: impl Fn(&SessionId, Instant) -> bool) {
        let Data { keys, sessions } = &mut self.data;
        let before = sessions.len();
        sessions.retain(|id, (_, expires)| !ends(id, *expires));
        if sessions.len() < before {
            keys.retain(|_, stored| stored.session.as_ref().is_none_or(|id| sessions.contains_key(id)));
            self.index += 1;
            self.observe();
        }
    }

    /// What a new leader does, and a restored snapshot.
    pub fn restart_timers(&mut self) {
        self.data.sessions.values_mut().for_each(|(ttl, expires)| *expires = Instant::now() + *ttl * 2);
    }

    pub fn next_index(&mut self) -> u64 {
        self.index += 1;
        self.index
    }

    pub fn may_touch(&self, key: &str) -> bool {
        !self.denied.iter().any(|start| key.starts_with(start))
    }

    /// Returns each key that was written, with its index.
    pub fn apply(&mut self, ops: Vec<OwnedOp>) -> Result<Vec<(String, u64)>, Error> {
        let denied = ops.iter().enumerate().filter(|(_, op)| !self.may_touch(op.key()));
        let denied: Vec<_> = denied.map(|(op, _)| OpError { op, what: "Permission denied".into() }).collect();
        if !denied.is_empty() {
            return Err(Error::RolledBack(denied));
        }
        let is_write = ops.iter().any(|op| !matches!(op, OwnedOp::Check(..)));
        if is_write {
            self.writes += 1;
            self.index += 1;
        }
        let (mut keys, mut written, mut errors) = (self.data.keys.clone(), Vec::new(), Vec::new());
        for (at, op) in ops.into_iter().enumerate() {
            match self.apply_one(op, &mut keys) {
                Ok(put) => written.extend(put),
                Err(what) => errors.push(OpError { op: at, what: what.into() }),
            }
        }
        if !errors.is_empty() {
            return Err(Error::RolledBack(errors));
        }
        if is_write {
            self.data.keys = keys;
            self.observe();
        }
        Ok(written)
    }

    fn apply_one(&self, op: OwnedOp, keys: &mut Keys) -> Result<Option<(String, u64)>, &'static str> {
        match op {
            OwnedOp::Check(key, index) if keys.get(&key).map(|stored| stored.index) != index => {
                return Err("failed index check");
            }
            OwnedOp::Check(..) => {}
            OwnedOp::Delete(key) => _ = keys.remove(&key),
            OwnedOp::DeleteTree(start) => keys.retain(|key, _| !key.starts_with(&start)),
            OwnedOp::Put(key, mut new) => {
                let old = keys.get(&key);
                match (&new.session, old.and_then(|old| old.session.as_ref())) {
                    (Some(session), _) if !self.data.sessions.contains_key(session) => {
                        return Err("invalid session");
                    }
                    (Some(session), Some(holder)) if session != holder => return Err("lock is already held"),
                    (Some(_), _) => {}
                    (None, holder) => new.session = holder.cloned(),
                }
                let unchanged = old.filter(|old| Stored { index: 0, ..(*old).clone() } == new);
                let index = unchanged.map_or(self.index, |old| old.index);
                keys.insert(key.clone(), Stored { index, ..new });
                return Ok(Some((key, index)));
            }
        }
        Ok(None)
    }

    fn observe(&mut self) {
        if !self.tampered && self.broken_promise.is_none() {
            let keys = &self.data.keys;
            let verdict = promises::agree(keys)
                .and_then(|()| self.observers.iter_mut().try_for_each(|look| look(keys)));
            self.broken_promise = verdict.err();
        }
    }
}
