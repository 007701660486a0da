//! When to bring the keys in line: on each order, after a failure, and now and then to repair them.

use std::time::Duration;

use consul_mine_client::Error;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::report::Reporter;
use crate::round::{Outcome, Rounds, Trust};
use crate::sessions::OwnSessions;
use crate::{Order, Publication, Store, lease};

/// How often the keys are read back, in milliseconds. Damage has to be repaired within a minute.
const READ_BACK_EVERY: std::ops::Range<u64> = 40_000..50_000;
/// How often a host that waits for its id looks whether it is free.
const DUPLICATE_POLL: Duration = Duration::from_secs(1);

pub struct Schedule {
    ttl: Duration,
    orders: watch::Receiver<Order>,
    reporter: Reporter,
    rng: fastrand::Rng,
}

/// Why a session is of no more use.
#[derive(PartialEq)]
pub enum End {
    Gone,
    ToBeReplaced,
    Evicted,
}

impl Schedule {
    pub fn new(
        ttl: Duration,
        orders: watch::Receiver<Order>,
        reporter: Reporter,
        rng: fastrand::Rng,
    ) -> Self {
        Self { ttl, orders, reporter, rng }
    }

    /// Follows the orders for as long as the current session is of use.
    pub async fn follow(&mut self, rounds: &mut Rounds<impl Store>, sessions: &OwnSessions) -> End {
        let mut backoff = lease::backoff(self.ttl);
        let mut next_read_back = self.next_read_back();
        rounds.distrust(Trust::Outdated);
        loop {
            let order = self.orders.borrow().clone();
            let Some(desired) = &order.desired else { return std::future::pending().await };
            if Instant::now() >= next_read_back || self.reporter.confirmed() != Some(order.revision) {
                rounds.distrust(Trust::Aging);
                next_read_back = self.next_read_back();
            }
            let outcome = match rounds.converge(desired, sessions).await {
                Ok(Outcome::Published) => Ok(Publication::Published),
                Ok(Outcome::Duplicate) => Ok(Publication::Duplicate),
                Ok(Outcome::Evicted) => return End::Evicted,
                Ok(Outcome::NeedsNewSession) => return End::ToBeReplaced,
                Err(error) if error.is_session_gone() => return End::Gone,
                Err(error) => Err(error),
            };
            self.report(&outcome, order.revision);
            if outcome == Ok(Publication::Published) {
                backoff.reset();
                tokio::select! {
                    biased;
                    () = until(&mut self.orders, |new| *new != order) => {}
                    () = sleep_until(next_read_back) => {}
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

    fn next_read_back(&mut self) -> Instant {
        Instant::now() + Duration::from_millis(self.rng.u64(READ_BACK_EVERY))
    }

    fn report(&self, outcome: &Result<Publication, Error>, revision: u64) {
        self.reporter.update(|report| {
            report.keys_error = outcome.as_ref().err().cloned();
            if let Ok(publication) = outcome {
                report.publication = *publication;
                report.confirmed = (*publication == Publication::Published).then_some(revision);
            }
        });
    }
}

/// Waits for an order that meets a condition. With nobody left to give orders, the last one stands.
pub async fn until(orders: &mut watch::Receiver<Order>, condition: impl FnMut(&Order) -> bool) {
    if orders.wait_for(condition).await.map(drop).is_err() {
        std::future::pending().await
    }
}
