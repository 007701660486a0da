//! The life of a host in Consul: from session to session, until it is withdrawn.

use std::convert::Infallible;
use std::time::Duration;

use consul_mine_client::{Error, Kv};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use crate::host_keys::HostKeys;
use crate::lease::{Lease, Session};
use crate::report::Reporter;
use crate::round::{Eviction, Mark, Rounds, Trust};
use crate::schedule::{End, Schedule, until};
use crate::{Event, Heartbeat, Identity, Order, Publication, Report, SavedSessions};

/// How often an evicted host looks whether its mark is still there.
const EVICTION_POLL: Duration = Duration::from_secs(2);
/// A session that ends sooner is not followed by the next at once.
const SHORT_SESSION: Duration = Duration::from_secs(1);
const BEAT: Duration = Duration::from_secs(1);

pub struct Publisher<K> {
    lease: Lease<K>,
    schedule: Schedule,
    rounds: Rounds<K>,
    orders: watch::Receiver<Order>,
    reporter: Reporter,
    heartbeat: Option<Heartbeat>,
}

impl<K: Kv + Clone> Publisher<K> {
    /// `reports` starts afresh, and may outlast the publisher. `seed` decides the jitter.
    pub fn new(
        reports: watch::Sender<Report>,
        kv: K,
        identity: Identity,
        orders: watch::Receiver<Order>,
        sessions: SavedSessions,
        seed: u64,
    ) -> Self {
        let (mut rng, reporter) = (fastrand::Rng::with_seed(seed), Reporter::new(reports));
        Self {
            lease: Lease::new(kv.clone(), identity.clone(), sessions, reporter.clone(), rng.fork()),
            schedule: Schedule::new(identity.ttl, orders.clone(), reporter.clone(), rng),
            rounds: Rounds::new(HostKeys { kv, identity }, reporter.clone()),
            orders,
            reporter,
            heartbeat: None,
        }
    }

    /// Keeps the host from waiting on its record, as it does on a local Consul. For many hosts on one machine.
    pub fn hold_no_connection(&mut self) {
        self.rounds.waits = false;
    }

    /// Starts where the last process left off, whose report had [`Report::eviction_undone`].
    pub fn resume_undone_eviction(&mut self) {
        self.reporter.update(|report| report.eviction_undone = true);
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

    /// Takes the host out of default answers at once. One that is remembered is then stopped, rather than down.
    pub async fn withdraw(&mut self) -> Result<(), Error> {
        self.reporter.update(Report::unpublish);
        let Some(sessions) = self.lease.sessions() else { return Ok(()) };
        // Leaving matters more than saying why. A host that cannot record its stop counts as down.
        let _ = self.rounds.record_stop(&sessions).await;
        let holder = self.rounds.holder().cloned();
        let leaves_session = self.rounds.has_session_for_copies(&sessions);
        self.rounds.start_afresh();
        self.lease.release(holder.as_ref()).await?;
        if !leaves_session {
            // The host is out either way, and `forget` and the keeper remove such a node too.
            let _ = self.lease.remove_own_node().await;
        }
        Ok(())
    }

    async fn publish(&mut self) -> Infallible {
        self.rounds.distrust(Trust::Outdated);
        if self.reports().borrow().eviction_undone {
            self.stay_evicted(Eviction::default()).await;
        }
        let mut may_adopt = true;
        loop {
            let (sessions, started) = (self.lease.acquire(may_adopt).await, Instant::now());
            let end = tokio::select! {
                biased;
                session = self.lease.keep(&sessions.current) => {
                    self.rounds.distrust(Trust::Outdated);
                    if session == Session::Gone { End::Gone } else { End::Moved }
                }
                end = self.schedule.follow(&mut self.rounds, &sessions) => end,
            };
            may_adopt = matches!(end, End::MayBeGone | End::Moved);
            match end {
                End::Gone | End::MayBeGone => self.note_lost_session(),
                End::Evicted => {
                    let eviction = self.rounds.eviction();
                    self.stay_evicted(eviction).await;
                }
                End::Moved | End::ToBeReplaced => {}
            }
            if started.elapsed() < SHORT_SESSION {
                self.lease.pause().await;
            }
        }
    }

    fn note_lost_session(&mut self) {
        self.lease.forget_old_sessions();
        self.reporter.tell(Event::SessionLost);
        self.reporter.update(|report| {
            report.unpublish();
            report.sessions_lost += 1;
        });
    }

    /// Deletes what the host has, and returns when its mark is lifted.
    async fn stay_evicted(&mut self, mut eviction: Eviction) {
        self.reporter.update(|report| {
            (report.publication, report.confirmed) = (Publication::Evicted, None);
            (report.lease_error, report.keys_error) = (None, None);
        });
        let (mut has_left, mut had_keys) = (false, false);
        loop {
            if !has_left {
                has_left = self.leave_nothing().await == Ok(true);
            }
            // An error lifts nothing. The token of an evicted host is often revoked.
            let seen = self.rounds.look_at(&mut eviction).await;
            let denial = seen.as_ref().err().filter(|error| matches!(error, Error::Denied { .. }));
            self.reporter.update(|report| report.keys_error = denial.cloned());
            if let Ok((mark, has_keys)) = seen {
                self.reporter.update(|report| report.eviction_undone = mark == Mark::Lost);
                if mark == Mark::Lifted {
                    self.reporter.tell(Event::EvictionLifted);
                    self.reporter.update(Report::unpublish);
                    return self.rounds.start_afresh();
                }
                // A restore has brought them back.
                if !std::mem::replace(&mut had_keys, has_keys) && has_keys {
                    has_left = false;
                    continue;
                }
            }
            sleep(EVICTION_POLL).await;
        }
    }

    async fn leave_nothing(&mut self) -> Result<bool, Error> {
        self.lease.release(self.rounds.holder()).await?;
        let has_left = self.rounds.erase_lasting_keys().await?;
        let _ = self.lease.remove_own_node().await;
        Ok(has_left)
    }
}

async fn keep_beating(heartbeat: Option<Heartbeat>) -> Infallible {
    let Some(heartbeat) = heartbeat else { return std::future::pending().await };
    loop {
        heartbeat.beat();
        sleep(BEAT).await;
    }
}
