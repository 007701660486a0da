//! Brings the keys in line with each order, and reads them back now and then to repair what others changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_client::Error;
use consul_mine_layout::Column;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::keys::{Keys, Setback};
use super::lease::{self, Tenure};
use super::plan::{Observed, Planner};
use super::{Bytes, Content, Desired, Identity, Order, Report, Standing, Store, Stored, until};

/// How often the keys are read back, in seconds. Damage has to be repaired within a minute.
const AUDIT_EVERY: std::ops::Range<u64> = 40..50;
/// How often a host that waits for its id looks whether it is free.
const DUPLICATE_POLL: Duration = Duration::from_secs(1);

pub(super) struct Mirror<S> {
    keys: Keys<S>,
    orders: watch::Receiver<Order>,
    reports: watch::Sender<Report>,
    rng: fastrand::Rng,
    observed: Observed,
    trust: Trust,
    denied: BTreeSet<Column>,
    inherited: BTreeMap<Column, Bytes>,
}

/// How far `observed` can be relied on, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trust {
    /// It is what Consul holds, unless someone else has interfered.
    Current,
    /// It was right, and a check is due.
    Aging,
    /// It has to be read again.
    Outdated,
    /// A write got no answer, and may yet land.
    WriteInDoubt,
}

impl<S: Store> Mirror<S> {
    pub fn new(
        store: S,
        identity: Identity,
        orders: watch::Receiver<Order>,
        reports: watch::Sender<Report>,
        rng: fastrand::Rng,
    ) -> Self {
        let (observed, denied, inherited) = Default::default();
        Self {
            keys: Keys { store, identity },
            orders,
            reports,
            rng,
            observed,
            trust: Trust::Outdated,
            denied,
            inherited,
        }
    }

    /// Returns when a write shows that the session is gone.
    pub async fn follow(&mut self, tenure: &Tenure) {
        let mut backoff = lease::backoff(self.keys.identity.ttl);
        let mut next_audit = self.next_audit();
        self.distrust(Trust::Outdated);
        loop {
            let order = self.orders.borrow().clone();
            let Some(desired) = &order.desired else { return std::future::pending().await };
            if Instant::now() >= next_audit || self.reports.borrow().confirmed != Some(order.revision) {
                self.distrust(Trust::Aging);
                next_audit = self.next_audit();
            }
            let outcome = self.converge(desired, tenure).await;
            if outcome.as_ref().is_err_and(Error::is_session_gone) {
                return;
            }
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

    async fn converge(&mut self, desired: &Desired, tenure: &Tenure) -> Result<Standing, Error> {
        // A first check that fails is no outage, only a sign that someone has changed the keys.
        let mut may_retry = self.trust == Trust::Current;
        loop {
            match self.try_once(desired, tenure).await {
                Ok(standing) => return Ok(standing),
                Err(Setback::Denied(columns)) => self.denied.extend(columns),
                Err(Setback::Failed(error @ Error::RolledBack(_)))
                    if may_retry && !error.is_session_gone() =>
                {
                    may_retry = false;
                }
                Err(Setback::Failed(error)) => return Err(error),
            }
        }
    }

    async fn try_once(&mut self, desired: &Desired, tenure: &Tenure) -> Result<Standing, Setback> {
        if self.trust != Trust::Current {
            self.audit(desired).await.map_err(Setback::Failed)?;
        }
        if self.trust == Trust::WriteInDoubt
            && let Some(fence) = self.planner(tenure).fence()
        {
            self.keys.write(fence, &tenure.session, &mut self.observed).await?;
            self.audit(desired).await.map_err(Setback::Failed)?;
        }
        let holder =
            [Column::Hosts, Column::Grains].iter().find_map(|key| self.observed.get(key)?.session.as_ref());
        if holder.is_some_and(|holder| !tenure.owns(holder)) {
            self.observed.clear();
            self.trust = Trust::Outdated;
            return Ok(Standing::Duplicate);
        }
        self.inherit(desired, tenure);
        let in_use = desired.columns();
        self.denied.retain(|column| in_use.contains(column) || self.observed.contains_key(column));
        for write in self.planner(tenure).plan(desired) {
            // Set first, since this may be dropped at any await.
            self.trust = Trust::WriteInDoubt;
            let outcome = self.keys.write(write, &tenure.session, &mut self.observed).await;
            if !matches!(&outcome, Err(Setback::Failed(error)) if error.leaves_doubt()) {
                self.trust = Trust::Outdated;
            }
            outcome?;
        }
        self.trust = Trust::Current;
        Ok(Standing::Published)
    }

    async fn audit(&mut self, desired: &Desired) -> Result<(), Error> {
        if self.trust == Trust::Aging {
            self.denied = self.keys.still_denied(&self.denied).await?;
        }
        let expected = desired.columns().into_iter().chain(self.observed.keys().cloned()).collect();
        let found = self.keys.read(expected).await?;
        let before = std::mem::replace(&mut self.observed, found);
        let is_intact =
            |(column, old): (_, &Stored)| self.observed.get(column).is_some_and(|new| new.value == old.value);
        if self.trust == Trust::Aging && !before.iter().all(is_intact) {
            self.reports.send_modify(|report| report.repairs += 1);
        }
        Ok(())
    }

    /// Takes note of the published value of each pending function, the first time that it is seen.
    fn inherit(&mut self, desired: &Desired, tenure: &Tenure) {
        let pending = desired.functions.iter().filter(|(_, function)| function.content == Content::Pending);
        let values = pending.filter_map(|(name, _)| {
            let column = Column::Data(name.clone());
            let stored = self
                .observed
                .get(&column)
                .filter(|stored| stored.session.as_ref().is_some_and(|s| tenure.owns(s)));
            let value = self.inherited.get(&column).or(stored.map(|stored| &stored.value))?.clone();
            Some((column, value))
        });
        self.inherited = values.collect();
    }

    fn planner<'a>(&'a self, tenure: &'a Tenure) -> Planner<'a> {
        let Self { keys: Keys { identity, .. }, observed, denied, inherited, .. } = self;
        Planner { identity, session: &tenure.session, observed, denied, inherited }
    }

    fn distrust(&mut self, trust: Trust) {
        self.trust = self.trust.max(trust);
    }

    fn next_audit(&mut self) -> Instant {
        Instant::now() + Duration::from_millis(self.rng.u64(AUDIT_EVERY.start * 1000..AUDIT_EVERY.end * 1000))
    }

    fn report(&self, outcome: &Result<Standing, Error>, revision: u64) {
        self.reports.send_if_modified(|report| {
            let before = report.clone();
            report.keys_error = outcome.as_ref().err().cloned();
            report.denied.clone_from(&self.denied);
            if let Ok(standing) = outcome {
                report.standing = *standing;
                report.confirmed = (*standing == Standing::Published).then_some(revision);
            }
            *report != before
        });
    }
}
