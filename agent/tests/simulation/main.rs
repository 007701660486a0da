//! The real lease and publish code, run through seeded fault sequences on a paused clock.
//!
//! `SIMULATION_SEEDS=FROM..TO` runs other seeds.

mod consul;
mod promises;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use consul::{Consul, Data, Weather};
use consul_mine_agent::publish::{
    Content, Desired, Identity, KnownSession, Order, Publisher, Report, Standing,
};
use consul_mine_layout::Prefix;
use consul_mine_target::Grains;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

const TTL: Duration = Duration::from_secs(15);
const MINUTE: Duration = Duration::from_secs(60);
const STEPS: usize = 12;

struct Host {
    consul: Consul,
    rng: fastrand::Rng,
    grains: Grains,
    orders: watch::Sender<Order>,
    sessions: Arc<Mutex<Vec<KnownSession>>>,
    running: Option<(JoinHandle<()>, watch::Receiver<Report>)>,
}

impl Host {
    fn new(consul: &Consul, seed: u64) -> Self {
        let (grains, orders, sessions) = Default::default();
        let mut host = Self {
            consul: consul.clone(),
            rng: fastrand::Rng::with_seed(seed),
            grains,
            orders,
            sessions,
            running: None,
        };
        host.change(false);
        host.start(TTL);
        host
    }

    /// Starts the agent, after killing the one that runs.
    fn start(&mut self, ttl: Duration) {
        self.kill();
        let identity = Identity { prefix: Prefix::default(), id: "web1".parse().unwrap(), ttl, node: None };
        let (known, disk) = (self.sessions.lock().unwrap().clone(), self.sessions.clone());
        let remember = Box::new(move |sessions: &[KnownSession]| *disk.lock().unwrap() = sessions.to_vec());
        let mut publisher = Publisher::new(
            self.consul.clone(),
            identity,
            self.orders.subscribe(),
            (known, remember),
            self.rng.u64(..),
        );
        let reports = publisher.reports();
        self.running = Some((spawn_local(async move { match publisher.run().await {} }), reports));
    }

    fn kill(&mut self) {
        if let Some((task, _)) = self.running.take() {
            assert!(!task.is_finished(), "the publisher panicked");
            task.abort();
        }
    }

    /// New grains and values: mostly few, sometimes too many or too large for one transaction.
    fn change(&mut self, is_sent: bool) {
        let rng = &mut self.rng;
        if self.grains.is_empty() || rng.bool() {
            let tags = |rng: &mut fastrand::Rng| {
                if rng.u8(..16) == 0 { (0..40).map(|_| rng.u8(..)).collect() } else { vec![0] }
            };
            self.grains =
                serde_json::from_value(json!({"role": rng.u8(..3), "a": tags(rng), "b": tags(rng)})).unwrap();
        }
        let mut desired = Desired::new(&self.grains).unwrap();
        for name in ["f", "g", "h"] {
            let content = match rng.u16(..400) {
                0 => Content::Value(vec![rng.u8(b'1'..b'9'); 400_000].into()),
                1..40 => Content::Restricted,
                40..100 => continue,
                _ => Content::of(&json!(rng.u8(..3))).unwrap(),
            };
            desired.functions.insert(name.parse().unwrap(), content.into());
        }
        self.orders.send_modify(|order| {
            *order = Order { desired: Some(Arc::new(desired)), revision: order.revision + u64::from(is_sent) }
        });
    }

    fn is_shown(&self) -> bool {
        self.consul.0.borrow_mut().expire();
        promises::shows(
            &self.consul.0.borrow().data.keys,
            &self.grains,
            self.orders.borrow().desired.as_ref().unwrap(),
        )
    }

    fn standing(&self) -> Standing {
        self.running.as_ref().unwrap().1.borrow().standing
    }

    /// Whether the publisher acknowledges a change in time, as `send` would report it.
    async fn send(&mut self) -> bool {
        self.change(true);
        let revision = Some(self.orders.borrow().revision);
        let confirmed = self.running.as_mut().unwrap().1.wait_for(|report| report.confirmed == revision);
        timeout(Duration::from_secs(10), confirmed).await.is_ok()
    }
}

fn set_weather(consul: &Consul, weather: Weather) {
    let mut world = consul.0.borrow_mut();
    world.expire();
    if world.weather == Weather::NoLeader {
        world.restart_timers();
    }
    world.weather = weather;
}

async fn pass(consul: &Consul, millis: std::ops::Range<u64>) {
    let millis = consul.0.borrow_mut().rng.u64(millis);
    sleep(Duration::from_millis(millis)).await;
    consul.0.borrow_mut().expire();
}

/// Calm returns: all is repaired within a minute, nothing more is written, and a dead host expires.
async fn recovers_rests_and_expires(consul: &Consul, host: &mut Host) {
    set_weather(consul, Weather::Calm);
    sleep(MINUTE).await;
    assert!(host.is_shown(), "not repaired within a minute");
    assert_eq!(promises::disagreement(&consul.0.borrow().data.keys), None);
    let writes = consul.0.borrow().writes;
    sleep(MINUTE).await;
    assert_eq!(consul.0.borrow().writes, writes, "an idle host wrote");
    assert!(host.is_shown());
    host.kill();
    sleep(TTL * 2).await;
    consul.0.borrow_mut().expire();
    assert!(consul.0.borrow().data.keys.is_empty(), "a dead host is still there");
}

/// Faults that destroy nothing must cost nothing: no gap, and no acknowledged value.
async fn bad_network(consul: Consul, seed: u64) {
    consul.0.borrow_mut().denies_index = seed.is_multiple_of(10);
    let mut host = Host::new(&consul, seed);
    assert!(host.send().await);
    for _ in 0..STEPS {
        set_weather(&consul, [Weather::Stormy, Weather::Stormy, Weather::NoLeader][host.rng.usize(..3)]);
        let mut acknowledged = false;
        match host.rng.u8(..6) {
            0 => host.change(false),
            1 => {
                // A write of the old process that is still on its way is beyond the new one's knowledge.
                host.kill();
                pass(&consul, 8000..8001).await;
                let ttl = [TTL, TTL, TTL - Duration::from_secs(1)][host.rng.usize(..3)];
                set_weather(&consul, Weather::Calm);
                host.start(ttl);
                pass(&consul, 1000..2000).await;
            }
            _ => acknowledged = host.send().await,
        }
        for _ in 0..host.rng.usize(..5) {
            assert!(!acknowledged || host.is_shown(), "an acknowledged value is not there");
            pass(&consul, 0..6000).await;
            assert!(consul.0.borrow().data.keys.contains_key("mine/hosts/web1"), "a live host was lost");
        }
    }
    recovers_rests_and_expires(&consul, &mut host).await;
}

/// Faults that destroy data. The keys agree after every write, and are repaired afterwards.
async fn lost_data(consul: Consul, seed: u64) {
    let mut host = Host::new(&consul, seed);
    let mut snapshot = Data::default();
    for _ in 0..STEPS {
        set_weather(
            &consul,
            [Weather::Calm, Weather::Stormy, Weather::Stormy, Weather::NoLeader, Weather::CutOff]
                [host.rng.usize(..5)],
        );
        match host.rng.u8(..9) {
            0 => consul.0.borrow_mut().data = Data::default(),
            1 => consul.0.borrow_mut().end_sessions(|_, _| true),
            2 => snapshot = consul.0.borrow().data.clone(),
            3 | 4 => {
                consul.0.borrow_mut().data = snapshot.clone();
                consul.0.borrow_mut().restart_timers();
            }
            5 => host.start(TTL),
            6 => assert!(!host.send().await || host.is_shown(), "an acknowledged value is not there"),
            _ => host.change(false),
        }
        let longest = [100, 3000, 40_000][host.rng.usize(..3)];
        pass(&consul, 0..longest).await;
    }
    recovers_rests_and_expires(&consul, &mut host).await;
}

/// The token loses and regains its rights to the index, whose keys then look missing to it.
async fn changing_rights(consul: Consul, seed: u64) {
    let mut host = Host::new(&consul, seed);
    for _ in 0..STEPS {
        consul.0.borrow_mut().denies_index = host.rng.bool();
        assert!(host.send().await && host.is_shown());
        pass(&consul, 0..20_000).await;
    }
    recovers_rests_and_expires(&consul, &mut host).await;
}

/// Someone overwrites, releases and deletes keys.
async fn tampering(consul: Consul, seed: u64) {
    let mut host = Host::new(&consul, seed);
    assert!(host.send().await);
    consul.0.borrow_mut().tampered = true;
    set_weather(&consul, Weather::Stormy);
    for _ in 0..STEPS {
        let index = consul.0.borrow_mut().next_index();
        let key = host.rng.choice(consul.0.borrow().data.keys.keys()).cloned().unwrap_or_default();
        match (host.rng.u8(..4), consul.0.borrow_mut().data.keys.entry(key)) {
            (0, std::collections::btree_map::Entry::Occupied(entry)) => drop(entry.remove()),
            (1, entry) => drop(
                entry.and_modify(|stored| (stored.value, stored.index) = (b"junk".as_slice().into(), index)),
            ),
            (2, entry) => drop(entry.and_modify(|stored| (stored.session, stored.index) = (None, index))),
            _ => host.change(false),
        }
        pass(&consul, 0..20_000).await;
    }
    recovers_rests_and_expires(&consul, &mut host).await;
}

/// Two live hosts with one id. The first keeps it until it dies.
async fn shared_id(consul: Consul, seed: u64) {
    let mut first = Host::new(&consul, seed);
    assert!(first.send().await);
    let mut second = Host::new(&consul, !seed);
    for _ in 0..STEPS / 3 {
        second.change(true);
        assert!(first.send().await);
        pass(&consul, 2000..10_000).await;
        assert!(first.is_shown());
        assert_eq!(second.standing(), Standing::Duplicate);
    }
    first.kill();
    sleep(TTL * 2 + Duration::from_secs(2)).await;
    assert!(second.is_shown());
    recovers_rests_and_expires(&consul, &mut second).await;
}

fn simulate<F: Future<Output = ()>>(seeds: std::ops::Range<u64>, story: impl Fn(Consul, u64) -> F) {
    let asked = std::env::var("SIMULATION_SEEDS").ok();
    let asked = asked
        .as_ref()
        .and_then(|text| text.split_once(".."))
        .map(|(from, to)| from.parse().unwrap()..to.parse().unwrap());
    for seed in asked.unwrap_or(seeds) {
        let consul = Consul::default();
        consul.0.borrow_mut().rng.seed(seed);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            LocalSet::new().block_on(&runtime, story(consul.clone(), seed))
        }));
        assert!(outcome.is_ok(), "seed {seed} failed");
        assert_eq!(consul.0.borrow().broken_promise, None, "seed {seed}");
    }
}

#[test]
fn a_bad_network_costs_nothing() {
    simulate(0..1000, bad_network);
}

#[test]
fn lost_data_is_repaired() {
    simulate(0..1500, lost_data);
}

#[test]
fn a_change_of_rights_leaves_no_wrong_key() {
    simulate(0..200, changing_rights);
}

#[test]
fn tampering_is_repaired() {
    simulate(0..400, tampering);
}

#[test]
fn the_first_of_two_hosts_keeps_their_id() {
    simulate(0..100, shared_id);
}
