//! The life of a host in Consul: from session to session, until it is withdrawn.

use std::convert::Infallible;
use std::time::Duration;

use consul_mine_client::Error;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use crate::keys::Keys;
use crate::lease::Lease;
use crate::report::Reporter;
use crate::round::Rounds;
use crate::schedule::{End, Schedule, until};
use crate::{Event, Heartbeat, Identity, Order, Publication, Report, SavedSessions, Store};

/// How often an evicted host looks whether its mark is still there.
const EVICTION_POLL: Duration = Duration::from_secs(2);
const BEAT: Duration = Duration::from_secs(1);

pub struct Publisher<S> {
    lease: Lease<S>,
    schedule: Schedule,
    rounds: Rounds<S>,
    orders: watch::Receiver<Order>,
    reporter: Reporter,
    heartbeat: Option<Heartbeat>,
}

impl<S: Store + Clone> Publisher<S> {
    /// `seed` decides the jitter.
    pub fn new(
        store: S,
        identity: Identity,
        orders: watch::Receiver<Order>,
        sessions: SavedSessions,
        seed: u64,
    ) -> Self {
        let (mut rng, reporter) = (fastrand::Rng::with_seed(seed), Reporter::default());
        Self {
            lease: Lease::new(store.clone(), identity.session_spec(), sessions, reporter.clone(), rng.fork()),
            schedule: Schedule::new(identity.ttl, orders.clone(), reporter.clone(), rng),
            rounds: Rounds::new(Keys { store, identity }, reporter.clone()),
            orders,
            reporter,
            heartbeat: None,
        }
    }

    /// Has each renewal wait until `main_loop` has beaten since the last one, and `own` beat every second
    /// for as long as nothing blocks [`Self::run`].
    pub fn supervise(&mut self, main_loop: Heartbeat, own: Heartbeat) {
        self.lease.main_loop = Some(main_loop);
        self.heartbeat = Some(own);
    }

    pub fn reports(&self) -> watch::Receiver<Report> {
        self.reporter.reports()
    }

    /// Only the first call counts.
    pub fn send_events_to(&self, events: mpsc::UnboundedSender<Event>) {
        self.reporter.send_events_to(events);
    }

    /// Runs until it is dropped, which leaves the session to be adopted or to expire. It can be run again.
    pub async fn run(&mut self) -> Infallible {
        tokio::select! {
            biased;
            never = keep_beating(self.heartbeat.clone()) => never,
            never = self.follow_orders() => never,
        }
    }

    async fn follow_orders(&mut self) -> Infallible {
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

    /// Takes the host out of default answers at once. One that remembers is then stopped, rather than down.
    pub async fn withdraw(&mut self) -> Result<(), Error> {
        self.reporter.update(Report::unpublish);
        let Some(sessions) = self.lease.sessions.own() else { return Ok(()) };
        // Leaving matters more than saying why. A host that cannot record its stop counts as down.
        let _ = self.rounds.record_stop(&sessions).await;
        self.lease.release(self.rounds.holder()).await
    }

    async fn publish(&mut self) -> Infallible {
        let mut may_adopt = true;
        loop {
            let sessions = self.lease.acquire(may_adopt).await;
            let end = tokio::select! {
                biased;
                () = self.lease.keep(&sessions.current) => End::Gone,
                end = self.schedule.follow(&mut self.rounds, &sessions) => end,
            };
            may_adopt = end == End::Gone;
            match end {
                End::Gone => self.note_lost_session(),
                End::Evicted => self.stay_evicted().await,
                End::ToBeReplaced => {}
            }
            self.lease.pause().await;
        }
    }

    fn note_lost_session(&mut self) {
        self.lease.sessions.forget_old();
        self.reporter.tell(Event::SessionLost);
        self.reporter.update(|report| {
            report.unpublish();
            report.sessions_lost += 1;
        });
    }

    /// Deletes what the host has, and returns when its mark is gone.
    async fn stay_evicted(&mut self) {
        self.reporter.update(|report| {
            (report.publication, report.confirmed) = (Publication::Evicted, None);
            (report.lease_error, report.keys_error) = (None, None);
        });
        let mut has_left = false;
        loop {
            if !has_left {
                has_left = self.leave_nothing().await.is_ok();
            }
            sleep(EVICTION_POLL).await;
            // An error lifts nothing. The token of an evicted host is often revoked.
            if self.rounds.keys.is_evicted().await == Ok(false) {
                self.reporter.tell(Event::EvictionLifted);
                self.reporter.update(Report::unpublish);
                return;
            }
        }
    }

    async fn leave_nothing(&mut self) -> Result<(), Error> {
        self.lease.release(self.rounds.holder()).await?;
        self.rounds.erase_lasting_keys().await
    }
}

async fn keep_beating(heartbeat: Option<Heartbeat>) -> Infallible {
    let Some(heartbeat) = heartbeat else { return std::future::pending().await };
    loop {
        heartbeat.beat();
        sleep(BEAT).await;
    }
}
