//! A Consul in memory, with the faults that a real one cannot be made to show on cue.

use std::cell::{RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use consul_mine_client::{Error, MAX_TXN_OPS, Op, SessionId, SessionSpec};
use consul_mine_publish::{Store, Stored};
use tokio::time::{Instant, sleep};

use crate::world::{OwnedOp, Weather, World};

#[derive(Clone, Default)]
pub struct Consul(Rc<RefCell<World>>);

impl Consul {
    pub fn world(&self) -> RefMut<'_, World> {
        let mut world = self.0.borrow_mut();
        world.expire();
        world
    }

    pub fn has(&self, key: &str) -> bool {
        self.world().data.keys.contains_key(key)
    }

    pub fn set_weather(&self, weather: Weather) {
        let mut world = self.world();
        if world.weather == Weather::NoLeader {
            world.restart_timers();
        }
        world.weather = weather;
    }

    /// Lets some time pass.
    pub async fn pass(&self, millis: Range<u64>) {
        let millis = self.0.borrow_mut().rng.u64(millis);
        sleep(Duration::from_millis(millis)).await;
    }

    /// Carries a request to Consul and its reply back, or fails to.
    pub async fn call<T: 'static>(
        &self,
        may_be_late: bool,
        request: impl FnOnce(&mut World) -> Result<T, Error> + 'static,
    ) -> Result<T, Error> {
        let consul = self.clone();
        let serve = move || request(&mut consul.world());
        self.pass(1..20).await;
        match self.draw_luck() {
            0 => return Err(Error::Unavailable { status: 429, text: "rate limit".into() }),
            1 => return Err(Error::Unavailable { status: 500, text: "No cluster leader".into() }),
            2 => drop(serve()),
            3 if may_be_late => {
                let consul = self.clone();
                tokio::task::spawn_local(async move {
                    consul.pass(0..8000).await;
                    drop(serve());
                });
            }
            3 | 4 => {}
            _ => {
                let reply = serve();
                self.pass(1..20).await;
                return reply;
            }
        }
        self.pass(0..1000).await;
        Err(Error::Unreachable { address: "the simulation".into(), cause: "no reply".into() })
    }

    /// Below 5, the request fails.
    fn draw_luck(&self) -> u8 {
        let mut world = self.0.borrow_mut();
        let luck = match world.weather {
            Weather::NoLeader => 1,
            Weather::CutOff => 4,
            Weather::Stormy if world.failures_in_a_row < 3 => world.rng.u8(0..12),
            _ => u8::MAX,
        };
        world.failures_in_a_row = if luck < 5 { world.failures_in_a_row + 1 } else { 0 };
        world.requests += 1;
        luck
    }

    /// A write of one key outside a transaction. Consul offers no check of the record on it, so one that
    /// arrives late is a limit, not a case.
    async fn put_alone(&self, ops: &[Op<'_>]) -> Result<bool, Error> {
        let ops: Vec<_> = ops.iter().map(OwnedOp::from).collect();
        self.call(false, |world| match world.apply(ops) {
            Err(Error::RolledBack(errors)) if errors[0].is_denied() => {
                Err(Error::Denied { what: "writing a key".into(), text: "Permission denied".into() })
            }
            Err(error) if error.is_session_gone() => Err(error),
            outcome => Ok(outcome.is_ok()),
        })
        .await
    }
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
        self.call(false, move |world| {
            Ok(!world.is_starting && world.data.sessions.get_mut(&id).map(renew).is_some())
        })
        .await
    }

    async fn has_session(&self, id: &SessionId) -> Result<bool, Error> {
        let id = id.clone();
        self.call(false, move |world| Ok(world.data.sessions.contains_key(&id))).await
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
            let readable = keys.into_iter().filter(|key| world.may_touch(key));
            let found: Vec<_> =
                readable.filter_map(|key| Some((key.clone(), world.data.keys.get(&key)?.clone()))).collect();
            world.bytes_read += found.iter().map(|(_, stored)| stored.value.len()).sum::<usize>();
            Ok(found)
        })
        .await
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        let start = start.to_owned();
        self.call(false, move |world| {
            Ok(world
                .data
                .keys
                .keys()
                .filter(|key| key.starts_with(&start) && world.may_touch(key))
                .cloned()
                .collect())
        })
        .await
    }

    async fn transact(&self, ops: &[Op<'_>]) -> Result<Vec<(String, u64)>, Error> {
        let ops = OwnedOp::all(ops);
        self.call(true, |world| world.apply(ops)).await
    }

    async fn acquire(&self, key: &str, value: &[u8], flags: u64, session: &SessionId) -> Result<bool, Error> {
        self.put_alone(&[Op::Lock { key, value, flags, session }]).await
    }

    async fn replace(&self, key: &str, value: &[u8], flags: u64, index: Option<u64>) -> Result<bool, Error> {
        self.put_alone(&[Op::Check { key, index }, Op::Set { key, value, flags }]).await
    }
}
