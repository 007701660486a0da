//! When to bring the keys in line: on each order, after a failure, and now and then to repair them.

use std::time::Duration;

use consul_mine_client::Error;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::keys::Keys;
use super::lease::{self, Tenure};
use super::replica::{Outcome, Replica, Trust};
use super::{Identity, Order, Report, Standing, Store, until};

/// How often the keys are read back, in milliseconds. Damage has to be repaired within a minute.
const AUDIT_EVERY: std::ops::Range<u64> = 40_000..50_000;
/// How often a host that waits for its id looks whether it is free.
const DUPLICATE_POLL: Duration = Duration::from_secs(1);

pub(super) struct Mirror<S> {
    replica: Replica<S>,
    ttl: Duration,
    orders: watch::Receiver<Order>,
    reports: watch::Sender<Report>,
    rng: fastrand::Rng,
}

/// Why a session is of no more use.
#[derive(PartialEq)]
pub(super) enum End {
    Gone,
    ToBeReplaced,
}

impl<S: Store> Mirror<S> {
    pub fn new(
        store: S,
        identity: Identity,
        orders: watch::Receiver<Order>,
        reports: watch::Sender<Report>,
        rng: fastrand::Rng,
    ) -> Self {
        Self { ttl: identity.ttl, replica: Replica::new(Keys { store, identity }), orders, reports, rng }
    }

    pub async fn follow(&mut self, tenure: &Tenure) -> End {
        let mut backoff = lease::backoff(self.ttl);
        let mut next_audit = self.next_audit();
        self.replica.distrust(Trust::Outdated);
        loop {
            let order = self.orders.borrow().clone();
            let Some(desired) = &order.desired else { return std::future::pending().await };
            if Instant::now() >= next_audit || self.reports.borrow().confirmed != Some(order.revision) {
                self.replica.distrust(Trust::Aging);
                next_audit = self.next_audit();
            }
            let outcome = match self.replica.converge(desired, tenure).await {
                Ok(Outcome::Published) => Ok(Standing::Published),
                Ok(Outcome::Duplicate) => Ok(Standing::Duplicate),
                Ok(Outcome::NeedsNewSession) => return End::ToBeReplaced,
                Err(error) if error.is_session_gone() => return End::Gone,
                Err(error) => Err(error),
            };
            self.report(&outcome, order.revision);
            if outcome == Ok(Standing::Published) {
                backoff.reset();
                tokio::select! {
                    biased;
                    () = until(&mut self.orders, |new| *new != order) => {}
                    () = sleep_until(next_audit) => {}
                }
            } else {
                let delay = if outcome.is_ok() { DUPLICATE_POLL } else { backoff.next(self.rng.f64()) };
                // Someone waits for a new revision. Other changes can wait out the delay.
                tokio::select! {
                    biased;
                    () = until(&mut self.orders, |new| new.revision != order.revision) => {}
                    () = sleep(delay) => {}
                }
            }
        }
    }

    fn next_audit(&mut self) -> Instant {
        Instant::now() + Duration::from_millis(self.rng.u64(AUDIT_EVERY))
    }

    fn report(&self, outcome: &Result<Standing, Error>, revision: u64) {
        self.reports.send_if_modified(|report| {
            let before = report.clone();
            report.keys_error = outcome.as_ref().err().cloned();
            report.denied.clone_from(&self.replica.denied);
            report.repairs = self.replica.repairs;
            if let Ok(standing) = outcome {
                report.standing = *standing;
                report.confirmed = (*standing == Standing::Published).then_some(revision);
            }
            *report != before
        });
    }
}
