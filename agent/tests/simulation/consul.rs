//! A Consul in memory, with the faults that a real one cannot be made to show on cue.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use consul_mine_agent::publish::{Store, Stored};
use consul_mine_client::{Error, MAX_TXN_BYTES, MAX_TXN_OPS, Op, OpError, SessionId, SessionSpec};
use tokio::time::{Instant, sleep};

use crate::promises;

#[derive(Clone, Default)]
pub struct Data {
    pub keys: BTreeMap<String, Stored>,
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
    /// Transactions that reached Raft.
    pub writes: u64,
    /// Someone else has changed a key, so the keys need not agree until they are repaired.
    pub tampered: bool,
    /// Kept rather than raised, since a panic in the publisher's task would end only that task.
    pub broken_promise: Option<String>,
    pub denies_index: bool,
    index: u64,
    failures_in_a_row: u32,
}

#[derive(Clone, Default)]
pub struct Consul(pub Rc<RefCell<World>>);

enum OwnedOp {
    Lock(String, Stored),
    Delete(String),
    Check(String, Option<u64>),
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

    fn apply(&mut self, ops: Vec<OwnedOp>) -> Result<Vec<(String, u64)>, Error> {
        let fail = |op, what: &str| OpError { op, what: what.into() };
        let denied = ops.iter().enumerate().filter_map(|(at, op)| match op {
            OwnedOp::Lock(key, _) | OwnedOp::Delete(key) if self.denies_index && key.contains("/index/") => {
                Some(fail(at, "Permission denied"))
            }
            _ => None,
        });
        let denied: Vec<_> = denied.collect();
        if !denied.is_empty() {
            return Err(Error::RolledBack(denied));
        }
        self.writes += 1;
        let (index, mut keys, mut written) = (self.next_index(), self.data.keys.clone(), Vec::new());
        for (at, op) in ops.into_iter().enumerate() {
            let refuse = |what| Err(Error::RolledBack(vec![fail(at, what)]));
            match op {
                OwnedOp::Check(key, index) if keys.get(&key).map(|stored| stored.index) != index => {
                    return refuse("failed index check");
                }
                OwnedOp::Check(..) => {}
                OwnedOp::Delete(key) => _ = keys.remove(&key),
                OwnedOp::Lock(_, new) if !self.data.sessions.contains_key(new.session.as_ref().unwrap()) => {
                    return refuse("invalid session");
                }
                OwnedOp::Lock(key, new) => {
                    let old = keys.get(&key);
                    if old.is_some_and(|old| old.session.is_some() && old.session != new.session) {
                        return refuse("lock is already held");
                    }
                    let unchanged = old.filter(|old| Stored { index: 0, ..(*old).clone() } == new);
                    let index = unchanged.map_or(index, |old| old.index);
                    written.push((key.clone(), index));
                    keys.insert(key, Stored { index, ..new });
                }
            }
        }
        self.data.keys = keys;
        if !self.tampered && self.broken_promise.is_none() {
            self.broken_promise = promises::disagreement(&self.data.keys);
        }
        Ok(written)
    }
}

impl Consul {
    /// Carries a request to Consul and its reply back, or fails to.
    async fn call<T: 'static>(
        &self,
        may_be_late: bool,
        request: impl FnOnce(&mut World) -> Result<T, Error> + 'static,
    ) -> Result<T, Error> {
        let consul = self.clone();
        let serve = move || {
            let mut world = consul.0.borrow_mut();
            world.expire();
            request(&mut world)
        };
        let millis = |range| Duration::from_millis(self.0.borrow_mut().rng.u64(range));
        sleep(millis(1..20)).await;
        let luck = {
            let mut world = self.0.borrow_mut();
            let luck = match world.weather {
                Weather::NoLeader => 1,
                Weather::CutOff => 4,
                Weather::Stormy if world.failures_in_a_row < 3 => world.rng.u8(0..12),
                _ => u8::MAX,
            };
            world.failures_in_a_row = if luck < 5 { world.failures_in_a_row + 1 } else { 0 };
            luck
        };
        match luck {
            0 => return Err(Error::Unavailable { status: 429, text: "rate limit".into() }),
            1 => return Err(Error::Unavailable { status: 500, text: "No cluster leader".into() }),
            2 => drop(serve()),
            3 if may_be_late => {
                let delay = millis(0..8000);
                tokio::task::spawn_local(async move {
                    sleep(delay).await;
                    drop(serve());
                });
            }
            3 | 4 => {}
            _ => {
                let reply = serve();
                sleep(millis(1..20)).await;
                return reply;
            }
        }
        sleep(millis(0..1000)).await;
        Err(Error::Unreachable { address: "the simulation".into(), cause: "no reply".into() })
    }
}

fn lock(key: &str, value: &[u8], flags: u64, session: &SessionId) -> OwnedOp {
    OwnedOp::Lock(key.into(), Stored { value: value.into(), flags, session: Some(session.clone()), index: 0 })
}

impl Store for Consul {
    async fn create_session(&self, spec: &SessionSpec) -> Result<SessionId, Error> {
        let ttl = spec.ttl();
        self.call(true, move |world| {
            let id = SessionId(format!("session-{}", world.next_index()));
            world.data.sessions.insert(id.clone(), (ttl, Instant::now() + ttl * 2));
            Ok(id)
        })
        .await
    }

    async fn renew_session(&self, id: &SessionId) -> Result<bool, Error> {
        let id = id.clone();
        let renew = |(ttl, expires): &mut (Duration, Instant)| *expires = Instant::now() + *ttl * 2;
        self.call(false, move |world| Ok(world.data.sessions.get_mut(&id).map(renew).is_some())).await
    }

    async fn destroy_session(&self, id: &SessionId) -> Result<(), Error> {
        let id = id.clone();
        self.call(false, move |world| {
            world.end_sessions(|other, _| *other == id);
            Ok(())
        })
        .await
    }

    async fn snapshot(&self, keys: Vec<String>) -> Result<Vec<(String, Stored)>, Error> {
        assert!(keys.len() <= MAX_TXN_OPS);
        self.call(false, |world| {
            let readable = keys.into_iter().filter(|key| !(world.denies_index && key.contains("/index/")));
            Ok(readable.filter_map(|key| Some((key.clone(), world.data.keys.get(&key)?.clone()))).collect())
        })
        .await
    }

    async fn transact(&self, ops: &[Op<'_>]) -> Result<Vec<(String, u64)>, Error> {
        let size = |op: &Op| match op {
            Op::Lock { key, value, .. } => Op::wire_bytes(key.len(), value.len()),
            Op::Delete { key } | Op::Check { key, .. } => Op::wire_bytes(key.len(), 0),
        };
        assert!(ops.len() <= MAX_TXN_OPS && ops.iter().map(size).sum::<usize>() <= MAX_TXN_BYTES);
        let owned = ops.iter().map(|op| match *op {
            Op::Lock { key, value, flags, session } => lock(key, value, flags, session),
            Op::Delete { key } => OwnedOp::Delete(key.into()),
            Op::Check { key, index } => OwnedOp::Check(key.into(), index),
        });
        let owned = owned.collect();
        self.call(true, |world| world.apply(owned)).await
    }

    async fn acquire(&self, key: &str, value: &[u8], flags: u64, session: &SessionId) -> Result<bool, Error> {
        let op = lock(key, value, flags, session);
        // Consul offers no check on this kind of write, so one that arrives late is a limit, not a case.
        self.call(false, |world| match world.apply(vec![op]) {
            Err(error) if error.is_session_gone() => Err(error),
            outcome => Ok(outcome.is_ok()),
        })
        .await
    }
}
