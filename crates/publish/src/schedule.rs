//! When to bring the keys in line: on each order, after a failure, at a sign of loss, and now and then.

use std::pin::Pin;
use std::time::Duration;

use consul_mine_client::{Error, Kv};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::lease::OwnSessions;
use crate::report::Reporter;
use crate::round::{Outcome, Rounds, Trust};
use crate::{Order, Publication, lease};

/// How often the keys are read back, in milliseconds. Damage has to be repaired within a minute.
const READ_BACK_EVERY: std::ops::Range<u64> = 40_000..50_000;
/// How often a host that waits for its id looks whether it is free.
const DUPLICATE_POLL: Duration = Duration::from_secs(1);
/// Some versions of Consul cut a reply off after 30 s.
const WAIT: Duration = Duration::from_secs(25);
/// By this time a wait has reached Consul.
const WAIT_HAS_BEGUN: Duration = Duration::from_secs(1);
/// A whole fleet is woken at once. Spread over this long, its first host is back sooner, and shows the refill.
const SPREAD: Duration = Duration::from_millis(400);

pub struct Schedule {
    ttl: Duration,
    orders: watch::Receiver<Order>,
    reporter: Reporter,
    rng: fastrand::Rng,
    /// How long to hold off before the next wait. It grows while waits end at once, as behind some proxies.
    rest: Duration,
    /// The last revision for which the keys were to be read back.
    revision: Option<u64>,
}

/// Why a session is of no more use.
#[derive(PartialEq)]
pub enum End {
    Gone,
    /// A write named a session that is gone, which may be another one.
    MayBeGone,
    /// It has a successor on another node.
    Moved,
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
        Self { ttl, orders, reporter, rng, rest: Duration::ZERO, revision: None }
    }

    /// Follows the orders for as long as the current session is of use.
    pub async fn follow<K: Kv + Clone>(&mut self, rounds: &mut Rounds<K>, sessions: &OwnSessions) -> End {
        let mut backoff = lease::backoff(self.ttl, rounds.keys.kv.is_local());
        let mut next_read_back = self.next_read_back();
        let mut wait = RecordWait { start: key_stays::<K>, under_way: None };
        loop {
            let order = self.orders.borrow().clone();
            let Some(desired) = &order.desired else { return std::future::pending().await };
            if self.revision.replace(order.revision) != Some(order.revision)
                || Instant::now() >= next_read_back
            {
                rounds.distrust(Trust::Aging);
                next_read_back = self.next_read_back();
            }
            let outcome = match rounds.converge(desired, sessions).await {
                Ok(Outcome::Published) => Ok(Publication::Published),
                Ok(Outcome::Duplicate) => Ok(Publication::Duplicate),
                Ok(Outcome::Evicted) => return End::Evicted,
                Ok(Outcome::NeedsNewSession) => return End::ToBeReplaced,
                Ok(Outcome::SessionGone) => return End::Gone,
                Err(error) if error.is_session_gone() => return End::MayBeGone,
                Err(error) => Err(error),
            };
            self.report(&outcome, order.revision);
            if outcome == Ok(Publication::Published) {
                backoff.reset();
                let due = rounds.next_due().map_or(next_read_back, |due| due.min(next_read_back));
                let mut orders = self.orders.clone();
                tokio::select! {
                    biased;
                    () = until(&mut orders, |new| *new != order) => {}
                    () = sleep_until(due) => {}
                    () = self.until_disturbed(rounds, &mut wait) => rounds.distrust(Trust::Aging),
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

    /// Returns at a sign that Consul has lost the host's keys, or rolled them back. A wait shows that at once,
    /// but holds a connection, and Consul takes only 200 from one address.
    async fn until_disturbed<K: Kv + Clone>(
        &mut self,
        rounds: &Rounds<K>,
        wait: &mut RecordWait<K, impl Future<Output = bool>>,
    ) {
        if !rounds.waits {
            loop {
                sleep(self.ttl.mul_f64(0.4 + 0.1 * self.rng.f64())).await;
                if rounds.last_write_stands().await != Ok(true) {
                    return;
                }
            }
        }
        if !self.rest.is_zero() {
            sleep(self.rest).await;
            if rounds.last_write_stands().await != Ok(true) {
                return;
            }
        }
        let (rest, started) = (std::mem::take(&mut self.rest), Instant::now());
        while wait.is_quiet(rounds).await {}
        if started.elapsed() < SPREAD {
            self.rest = (rest * 2).clamp(SPREAD / 4, self.ttl / 2);
        }
        sleep(SPREAD.mul_f64(self.rng.f64())).await;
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

/// A wait on the host's record. It outlasts the rounds in between, since Consul counts a wait that was given up
/// against its limit of connections until it would have ended.
struct RecordWait<K, F> {
    start: fn(K, String, u64) -> F,
    /// With the index that it waits on.
    under_way: Option<(u64, Pin<Box<F>>)>,
}

impl<K: Kv + Clone, F: Future<Output = bool>> RecordWait<K, F> {
    /// Whether one wait passes with no sign of loss.
    async fn is_quiet(&mut self, rounds: &Rounds<K>) -> bool {
        let (record, index) = rounds.record();
        // Our own write of the record has ended that one.
        self.under_way.take_if(|(old, _)| *old != index);
        let start = self.start;
        let (_, wait) = self
            .under_way
            .get_or_insert_with(|| (index, Box::pin(start(rounds.keys.kv.clone(), record, index))));
        // A wait misses a restore that came before it, so the keys are checked once it has begun.
        let check = async {
            sleep(WAIT_HAS_BEGUN).await;
            rounds.last_write_stands().await
        };
        let stays = tokio::select! {
            biased;
            stays = wait => stays,
            Ok(false) | Err(_) = check => return false,
        };
        self.under_way = None;
        stays
    }
}

async fn key_stays<K: Kv>(kv: K, key: String, index: u64) -> bool {
    let asked = Instant::now();
    // A restore ends the wait early, also one that leaves the key as it is.
    kv.wait_for_key(&key, index, WAIT).await == Ok(index) && asked.elapsed() >= WAIT.mul_f64(0.99)
}

/// Waits for an order that meets a condition. With nobody left to give orders, the last one stands.
pub async fn until(orders: &mut watch::Receiver<Order>, condition: impl FnMut(&Order) -> bool) {
    if orders.wait_for(condition).await.map(drop).is_err() {
        std::future::pending().await
    }
}
