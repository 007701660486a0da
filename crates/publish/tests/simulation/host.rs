//! A host that runs the real publisher, and changes at random.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use consul_mine_layout::{FunctionName, HostId, Out, OutState, Prefix, Remember};
use consul_mine_publish::{
    Content, Desired, Heartbeat, Identity, KnownSession, Order, Publisher, Report, SavedSessions,
};
use consul_mine_target::Grains;
use consul_mine_testkit::Consul;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use crate::promises;

pub const TTL: Duration = Duration::from_secs(15);
/// Too large for a transaction.
pub const LARGE: usize = 400_000;

pub struct Host {
    pub consul: Consul,
    pub rng: fastrand::Rng,
    pub identity: Identity,
    pub orders: watch::Sender<Order>,
    pub main_loop: Option<Heartbeat>,
    grains: Grains,
    /// Counts the changes. It is the value of `f`, which the host always has.
    version: u64,
    pub sessions: Arc<Mutex<Vec<KnownSession>>>,
    running: Option<(JoinHandle<()>, watch::Receiver<Report>)>,
}

pub fn name(text: &str) -> FunctionName {
    text.parse().unwrap()
}

/// Each way to hold the copies, in turn.
pub fn remember(seed: u64) -> Remember {
    [Remember::TwoDays, Remember::Always, Remember::Never][(seed % 3) as usize]
}

/// Each way in which they outlast the host, in turn.
pub fn lasting(seed: u64) -> Remember {
    remember(seed % 2)
}

pub fn drained() -> Option<Out> {
    Some(Out { state: OutState::Drained, since: 1, reason: None })
}

/// The JSON of a number, padded to at least `size` bytes.
pub fn number(value: u64, size: usize) -> Content {
    let mut bytes = vec![b' '; size.max(20)];
    let digits = value.to_string();
    bytes[..digits.len()].copy_from_slice(digits.as_bytes());
    Content::Value(bytes.into())
}

impl Host {
    /// A host that has something to publish, and is not started yet.
    pub fn new(consul: &Consul, id: &str, seed: u64, remember: Remember) -> Self {
        let (id, machine): (HostId, _) = (id.parse().unwrap(), format!("machine-{seed}"));
        let (grains, orders, sessions) = Default::default();
        let mut host = Self {
            consul: consul.clone(),
            rng: fastrand::Rng::with_seed(seed),
            identity: Identity { prefix: Prefix::default(), id, ttl: TTL, node: None, machine },
            orders,
            main_loop: None,
            grains,
            version: 0,
            sessions,
            running: None,
        };
        host.change();
        host.edit(|desired| desired.remember = remember);
        host
    }

    /// The host `web1`, started.
    pub fn started(consul: &Consul, seed: u64, remember: Remember) -> Self {
        let mut host = Self::new(consul, "web1", seed, remember);
        host.start();
        host
    }

    /// The host `web1`, once Consul has it.
    pub async fn published(consul: &Consul, seed: u64, remember: Remember) -> Self {
        let mut host = Self::started(consul, seed, remember);
        assert!(host.confirm().await);
        host
    }

    pub fn publisher(&mut self) -> Publisher<Consul> {
        let (known, disk) = (self.sessions.lock().unwrap().clone(), self.sessions.clone());
        let save = Box::new(move |sessions: &[KnownSession]| *disk.lock().unwrap() = sessions.to_vec());
        let (orders, sessions) = (self.orders.subscribe(), SavedSessions { known, save });
        Publisher::new(
            watch::Sender::default(),
            self.consul.clone(),
            self.identity.clone(),
            orders,
            sessions,
            self.rng.u64(..),
        )
    }

    /// Starts the agent, after killing the one that runs.
    pub fn start(&mut self) {
        let was_undone = self.is_running() && self.report().eviction_undone;
        self.kill();
        let mut publisher = self.publisher();
        if was_undone {
            publisher.resume_undone_eviction();
        }
        if let Some(main_loop) = &self.main_loop {
            publisher.supervise(main_loop.clone(), Heartbeat::default());
        }
        let reports = publisher.reports();
        self.running = Some((spawn_local(async move { match publisher.run().await {} }), reports));
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn kill(&mut self) {
        if let Some((task, _)) = self.running.take() {
            assert!(!task.is_finished(), "the publisher panicked");
            task.abort();
        }
    }

    /// Kills the agent, and ends its sessions without the wait.
    pub fn die(&mut self) {
        self.kill();
        let known = self.sessions.lock().unwrap();
        self.consul.world().end_sessions(|id, _| known.iter().any(|own| own.id == *id));
    }

    /// Whether it could withdraw.
    pub async fn stop(&mut self) -> bool {
        self.kill();
        self.publisher().withdraw().await.is_ok()
    }

    /// Starts again with no knowledge of its sessions, and before `f` has run.
    pub fn reboot(&mut self) {
        self.kill();
        self.sessions.lock().unwrap().clear();
        self.set("f", Content::Pending);
        self.start();
    }

    pub fn desired(&self) -> Arc<Desired> {
        self.orders.borrow().desired.clone().unwrap()
    }

    pub fn edit(&self, edit: impl FnOnce(&mut Desired)) {
        self.orders.send_modify(|order| edit(Arc::make_mut(order.desired.as_mut().unwrap())));
    }

    pub fn set(&self, function: &str, content: Content) {
        self.edit(|desired| _ = desired.functions.insert(name(function), content.into()));
    }

    /// New grains and values: mostly few, sometimes too many or too large for one transaction.
    pub fn change(&mut self) {
        let rng = &mut self.rng;
        self.version += 1;
        if self.grains.is_empty() || rng.bool() {
            let tags = |rng: &mut fastrand::Rng| {
                if rng.u8(..16) == 0 { (0..40).map(|_| rng.u8(..)).collect() } else { vec![0] }
            };
            self.grains =
                serde_json::from_value(json!({"role": rng.u8(..3), "a": tags(rng), "b": tags(rng)})).unwrap();
        }
        let mut desired = Desired::new(&self.grains, &[]).unwrap();
        let more = if rng.u8(..40) == 0 { 40 } else { 0 };
        for function in
            ["f", "g", "h"].map(String::from).into_iter().chain((0..more).map(|n| format!("e{n}")))
        {
            let content = match rng.u16(..400) {
                0 => number(self.version, LARGE),
                1 => number(self.version, LARGE / 2),
                _ if function == "f" => number(self.version, 0),
                2..40 => Content::Restricted,
                40..100 => continue,
                _ => number(self.version, 0),
            };
            desired.functions.insert(name(&function), content.into());
        }
        self.orders.send_modify(|order| {
            if let Some(before) = &order.desired {
                (desired.remember, desired.out) = (before.remember, before.out.clone());
                desired.unready_functions.clone_from(&before.unready_functions);
            }
            order.desired = Some(Arc::new(desired));
        });
    }

    /// Goes out, holds `f` back, or serves everything.
    pub fn change_readiness(&mut self) {
        let choice = self.rng.u8(..4);
        self.edit(|desired| {
            desired.out = drained().filter(|_| choice == 0);
            desired.unready_functions = (choice == 1).then(|| name("f")).into_iter().collect();
        });
    }

    /// Whether both kinds of answer have what the host desires, and no more.
    pub fn is_shown(&self) -> bool {
        promises::shows(&self.consul.world().data.keys, &self.identity.id, &self.grains, &self.desired())
    }

    pub fn report(&self) -> Report {
        self.running.as_ref().unwrap().1.borrow().clone()
    }

    /// Whether the publisher acknowledges what is desired in time, as `send` and `drain` would report it.
    pub async fn confirm(&mut self) -> bool {
        self.orders.send_modify(|order| order.revision += 1);
        let revision = Some(self.orders.borrow().revision);
        let confirmed = self.running.as_mut().unwrap().1.wait_for(|report| report.confirmed == revision);
        timeout(Duration::from_secs(10), confirmed).await.is_ok()
    }

    pub async fn send(&mut self) -> bool {
        self.change();
        self.confirm().await
    }
}
