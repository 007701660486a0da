//! The way to the Consul in memory: its calls, and the network that carries them.

use std::cell::{RefCell, RefMut};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use consul_mine_client::{
    Entry, Error, Kv, Listing, MAX_TXN_OPS, Op, Read, SessionId, SessionInfo, SessionSpec, Stored,
};
use tokio::time::{Instant, sleep, timeout_at};

use crate::transaction::{OwnedOp, check_size};
use crate::world::denied;
use crate::{Keys, Session, Weather, World};

type Interruption = Box<dyn FnMut(&Consul)>;

/// Clones share their [`World`].
#[derive(Clone, Default)]
pub struct Consul {
    world: Rc<RefCell<World>>,
    interruption: Rc<RefCell<Option<Interruption>>>,
}

/// What becomes of one request.
enum Luck {
    Answered,
    RateLimited,
    NoLeader,
    ReplyLost,
    Late,
    Lost,
}

impl Consul {
    /// One moment of another Consul.
    pub fn holding(keys: Keys) -> Self {
        let consul = Self::default();
        consul.world().index = keys.values().map(|key| key.index).max().unwrap_or_default();
        consul.world().data.keys = keys;
        consul
    }

    pub fn world(&self) -> RefMut<'_, World> {
        let mut world = self.world.borrow_mut();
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

    /// Lets a test act between any two requests.
    pub fn before_each_request(&self, interruption: impl FnMut(&Self) + 'static) {
        self.interruption.replace(Some(Box::new(interruption)));
    }

    /// Lets some time pass.
    pub async fn pass(&self, millis: Range<u64>) {
        let millis = self.world.borrow_mut().rng.u64(millis);
        sleep(Duration::from_millis(millis)).await;
    }

    /// Carries a request to Consul and its reply back, or fails to.
    async fn call<T: 'static>(
        &self,
        may_be_late: bool,
        request: impl FnOnce(&mut World) -> Result<T, Error> + 'static,
    ) -> Result<T, Error> {
        if let Some(interrupt) = self.interruption.borrow_mut().as_mut() {
            interrupt(self);
        }
        self.world.borrow_mut().requests += 1;
        let consul = self.clone();
        let serve = move || request(&mut consul.world());
        if self.world.borrow().weather == Weather::Instant {
            return serve();
        }
        self.pass(1..20).await;
        match self.draw_luck() {
            Luck::Answered => {
                let reply = serve();
                self.pass(1..20).await;
                return reply;
            }
            Luck::RateLimited => return Err(Error::Unavailable { status: 429, text: "rate limit".into() }),
            Luck::NoLeader => {
                return Err(Error::Unavailable { status: 500, text: "No cluster leader".into() });
            }
            Luck::ReplyLost => drop(serve()),
            Luck::Late if may_be_late => {
                let consul = self.clone();
                tokio::task::spawn_local(async move {
                    consul.pass(0..8000).await;
                    drop(serve());
                });
            }
            Luck::Late | Luck::Lost => {}
        }
        self.pass(0..1000).await;
        Err(Error::Unreachable { address: "the simulation".into(), cause: "no reply".into() })
    }

    fn draw_luck(&self) -> Luck {
        let mut world = self.world.borrow_mut();
        let luck = match world.weather {
            Weather::NoLeader => Luck::NoLeader,
            Weather::CutOff => Luck::Lost,
            Weather::Stormy if world.failures_in_a_row < 3 => match world.rng.u8(0..12) {
                0 => Luck::RateLimited,
                1 => Luck::NoLeader,
                2 => Luck::ReplyLost,
                3 => Luck::Late,
                4 => Luck::Lost,
                _ => Luck::Answered,
            },
            _ => Luck::Answered,
        };
        world.failures_in_a_row =
            if matches!(luck, Luck::Answered) { 0 } else { world.failures_in_a_row + 1 };
        luck
    }

    /// A write of one key outside a transaction.
    async fn put_alone(&self, may_be_late: bool, ops: &[Op<'_>]) -> Result<bool, Error> {
        let ops: Vec<_> = ops.iter().map(OwnedOp::from).collect();
        self.call(may_be_late, |world| match world.apply(ops) {
            Err(Error::RolledBack(errors)) if errors[0].is_denied() => Err(denied("writing a key")),
            Err(error) if error.is_session_gone() => Err(error),
            outcome => Ok(outcome.is_ok()),
        })
        .await
    }

    /// Returns once `read` has an index above `index`, a snapshot is restored, or `wait` is over.
    async fn block(&self, read: &Read, index: u64, wait: Duration) {
        let (restores, changes) = {
            let world = self.world();
            (world.restores, world.changes.clone())
        };
        let has_ended = |world: &World| world.restores != restores || world.index_of(read) > index;
        let end = Instant::now() + wait;
        while !has_ended(&self.world()) && Instant::now() < end {
            // Sessions expire only when someone looks.
            let expiry = self.world().data.sessions.values().map(|session| session.expires).min();
            let next_look =
                expiry.filter(|expiry| *expiry > Instant::now()).map_or(end, |expiry| expiry.min(end));
            let _ = timeout_at(next_look, changes.notified()).await;
        }
    }
}

/// Keys that are the same up to the first `separator` after `prefix` are one name.
fn list(world: &World, prefix: &str, separator: Option<char>) -> Vec<String> {
    let name = |key: &String| match separator.and_then(|separator| key[prefix.len()..].find(separator)) {
        Some(at) => key[..=prefix.len() + at].to_owned(),
        None => key.clone(),
    };
    let mut names: Vec<_> = world.find(&Read::Tree(prefix.into())).map(|(key, _)| name(key)).collect();
    names.dedup();
    names
}

impl Kv for Consul {
    fn is_local(&self) -> bool {
        !self.world.borrow().is_remote
    }

    fn allows_stale(&self) -> bool {
        false
    }

    async fn stored(&self, reads: &[Read]) -> Result<Vec<(String, Stored)>, Error> {
        assert!(reads.len() <= MAX_TXN_OPS);
        if reads.is_empty() {
            return Ok(Vec::new());
        }
        let reads = reads.to_vec();
        self.call(false, move |world| {
            let found = reads.iter().flat_map(|read| world.find(read));
            let found: Vec<_> = found.map(|(key, stored)| (key.clone(), stored.clone())).collect();
            world.entries_read += found.len();
            world.bytes_read += found.iter().map(|(_, stored)| stored.value.len()).sum::<usize>();
            world.reads.iter_mut().for_each(|noted| noted.extend_from_slice(&reads));
            Ok(found)
        })
        .await
    }

    async fn snapshot(&self, reads: &[Read], mut found: impl FnMut(Entry)) -> Result<(), Error> {
        let abridge = self.world().abridge.unwrap_or(|value| value);
        for (key, stored) in self.stored(reads).await? {
            found(Entry {
                key: key.into(),
                session: stored.session.as_ref().map(|session| session.0.as_str()),
                flags: stored.flags,
                modify_index: stored.index,
                encoded: Some(STANDARD.encode(abridge(&stored.value)).as_bytes()),
            });
        }
        Ok(())
    }

    /// As before Consul 1.11, a denied key is left out in silence.
    async fn complete_snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        self.snapshot(reads, found).await
    }

    async fn check_readable(&self, places: &[String]) -> Result<(), Error> {
        let places = places.to_vec();
        self.call(false, move |world| places.iter().try_for_each(|place| world.check_key(place))).await
    }

    async fn probe(&self, folder: &str) -> Result<u64, Error> {
        let folder = folder.to_owned();
        self.call(false, move |world| world.check_key(&folder).map(|()| world.index)).await
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let prefix = prefix.to_owned();
        self.call(false, move |world| Ok(list(world, &prefix, None))).await
    }

    async fn children(&self, folder: &str) -> Result<Vec<String>, Error> {
        Ok(self.wait_for_tree(folder, '/', 0, Duration::ZERO).await?.names)
    }

    async fn wait_for_key(&self, key: &str, index: u64, wait: Duration) -> Result<u64, Error> {
        let read = Read::Key(key.into());
        self.block(&read, index, wait).await;
        self.call(false, move |world| world.check_key(read.text()).map(|()| world.index_of(&read))).await
    }

    async fn wait_for_tree(
        &self,
        prefix: &str,
        separator: char,
        index: u64,
        wait: Duration,
    ) -> Result<Listing, Error> {
        let read = Read::Tree(prefix.into());
        self.block(&read, index, wait).await;
        self.call(false, move |world| {
            Ok(Listing { index: world.index_of(&read), names: list(world, read.text(), Some(separator)) })
        })
        .await
    }

    async fn transact(&self, ops: &[Op<'_>]) -> Result<Vec<(String, u64)>, Error> {
        let ops: Vec<_> = ops.iter().map(OwnedOp::from).collect();
        check_size(&ops)?;
        self.call(true, |world| world.apply(ops)).await
    }

    async fn acquire(&self, key: &str, value: &[u8], flags: u64, session: &SessionId) -> Result<bool, Error> {
        let may_be_late = self.world().acquires_may_be_late;
        self.put_alone(may_be_late, &[Op::Lock { key, value, flags, session }]).await
    }

    async fn replace(&self, key: &str, value: &[u8], flags: u64, index: Option<u64>) -> Result<bool, Error> {
        self.put_alone(true, &[Op::Check { key, index }, Op::Set { key, value, flags }]).await
    }

    async fn create_session(&self, spec: &SessionSpec) -> Result<SessionId, Error> {
        let spec = spec.clone();
        self.call(true, |world| world.create_session(spec)).await
    }

    async fn renew_session(&self, id: &SessionId) -> Result<bool, Error> {
        let id = id.clone();
        self.call(false, move |world| {
            world.check_session(&id)?;
            Ok(!world.is_starting && world.data.sessions.get_mut(&id).map(Session::renew).is_some())
        })
        .await
    }

    async fn session(&self, id: &SessionId) -> Result<Option<SessionInfo>, Error> {
        let id = id.clone();
        self.call(false, move |world| Ok(world.data.sessions.get(&id).map(|session| session.info.clone())))
            .await
    }

    async fn destroy_session(&self, id: &SessionId) -> Result<(), Error> {
        let id = id.clone();
        self.call(false, move |world| {
            world.check_session(&id)?;
            world.end_sessions(|other, _| *other == id);
            Ok(())
        })
        .await
    }

    async fn sessions(&self) -> Result<Vec<SessionInfo>, Error> {
        self.call(false, |world| {
            Ok(world.data.sessions.values().map(|session| session.info.clone()).collect())
        })
        .await
    }

    async fn node_names(&self) -> Result<Vec<String>, Error> {
        self.call(false, |world| Ok(world.data.nodes.iter().cloned().collect())).await
    }

    async fn register_node(&self, name: &str) -> Result<(), Error> {
        let name = name.to_owned();
        self.call(true, |world| world.check_node(&name).map(|()| _ = world.data.nodes.insert(name))).await
    }

    async fn deregister_node(&self, name: &str) -> Result<(), Error> {
        let name = name.to_owned();
        self.call(false, move |world| world.check_node(&name).map(|()| world.remove_node(&name))).await
    }
}
