//! Keeps one host's keys in Consul equal to what is desired, under one session.
//!
//! `lease` holds the session and `mirror` holds the keys. They run side by side, so a slow write never
//! delays a renewal. `plan` decides every write, and does no I/O.

mod desired;
mod keys;
mod lease;
mod mirror;
mod plan;
mod replica;
mod report;
mod store;

use std::convert::Infallible;
use std::sync::Arc;

use consul_mine_client::{Error, SessionSpec};
use consul_mine_layout::{Column, HostId, Prefix};
pub use desired::{Bytes, Content, Desired, Function};
pub use lease::KnownSession;
use lease::Lease;
use mirror::{End, Mirror};
pub use report::{Report, Standing};
pub use store::{Store, Stored};
use tokio::sync::watch;

/// What the publisher is asked to bring about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Order {
    /// `None` takes the host out of the mine.
    pub desired: Option<Arc<Desired>>,
    /// Raise it to have Consul checked at once, and [`Report::confirmed`] follows.
    pub revision: u64,
}

/// Whose keys these are, and the session to hold them with.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub prefix: Prefix,
    pub id: HostId,
    pub ttl: std::time::Duration,
    pub node: Option<String>,
}

impl Identity {
    fn key(&self, column: &Column) -> String {
        self.prefix.key(column, &self.id)
    }

    /// The name holds the prefix and the id, so a session is never adopted for other keys than it holds.
    fn session_spec(&self) -> SessionSpec {
        let name = format!("consul-mine {}", self.key(&Column::Hosts));
        SessionSpec { name, ttl_ms: self.ttl.as_millis() as u64, node: self.node.clone() }
    }
}

/// Called with this boot's sessions, oldest first, before a new one holds any key.
pub type Remember = Box<dyn FnMut(&[KnownSession]) + Send + Sync>;

pub struct Publisher<S> {
    lease: Lease<S>,
    mirror: Mirror<S>,
    orders: watch::Receiver<Order>,
    reports: watch::Sender<Report>,
}

impl<S: Store + Clone> Publisher<S> {
    /// `sessions` are those that `remember` was last given. `seed` decides the jitter.
    pub fn new(
        store: S,
        identity: Identity,
        orders: watch::Receiver<Order>,
        (sessions, remember): (Vec<KnownSession>, Remember),
        seed: u64,
    ) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let reports = watch::Sender::new(Report::default());
        let lease = Lease::new(
            store.clone(),
            identity.session_spec(),
            sessions,
            remember,
            reports.clone(),
            rng.fork(),
        );
        let mirror = Mirror::new(store, identity, orders.clone(), reports.clone(), rng);
        Self { lease, mirror, orders, reports }
    }

    pub fn reports(&self) -> watch::Receiver<Report> {
        self.reports.subscribe()
    }

    /// Runs until it is dropped, which leaves the session to be adopted or to expire.
    pub async fn run(&mut self) -> Infallible {
        let mut orders = self.orders.clone();
        loop {
            until(&mut orders, |order| order.desired.is_some()).await;
            tokio::select! {
                biased;
                () = until(&mut orders, |order| order.desired.is_none()) => {}
                never = self.publish() => match never {},
            }
            // Should this fail, the session is no longer renewed, and expires.
            let _ = self.withdraw().await;
        }
    }

    /// Takes the host out of the mine at once.
    pub async fn withdraw(&mut self) -> Result<(), Error> {
        self.reports.send_modify(Report::unpublish);
        self.lease.release().await
    }

    async fn publish(&mut self) -> Infallible {
        let mut may_adopt = true;
        loop {
            let tenure = self.lease.acquire(may_adopt).await;
            let end = tokio::select! {
                biased;
                () = self.lease.keep(&tenure.session) => End::Gone,
                end = self.mirror.follow(&tenure) => end,
            };
            may_adopt = end == End::Gone;
            if end == End::Gone {
                self.reports.send_modify(|report| {
                    report.unpublish();
                    report.sessions_lost += 1;
                });
            }
            self.lease.pause().await;
        }
    }
}

/// Waits for an order that meets a condition. With nobody left to give orders, the last one stands.
async fn until(orders: &mut watch::Receiver<Order>, condition: impl FnMut(&Order) -> bool) {
    if orders.wait_for(condition).await.map(drop).is_err() {
        std::future::pending().await
    }
}
