//! The session: adopting or creating one, and renewing it until Consul says that it is gone.

use std::time::Duration;

use consul_mine_client::{Backoff, Error, SessionId, SessionSpec};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Remember, Report, Store};

/// How many sessions are remembered, so that one which a restored snapshot revives is known as ours.
const REMEMBERED: usize = 8;

/// A session that this host made since it booted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownSession {
    pub id: SessionId,
    pub spec: SessionSpec,
}

/// The session in use, and the earlier ones whose keys it may take over.
pub(super) struct Tenure {
    pub session: SessionId,
    pub earlier: Vec<SessionId>,
}

pub(super) struct Lease<S> {
    store: S,
    spec: SessionSpec,
    /// Oldest first.
    known: Vec<KnownSession>,
    remember: Remember,
    reports: watch::Sender<Report>,
    rng: fastrand::Rng,
}

/// Retries stay frequent enough for a host to be back within one TTL of Consul's return.
pub(super) fn backoff(ttl: Duration) -> Backoff {
    Backoff::new((ttl / 3).min(Duration::from_secs(5)))
}

impl Tenure {
    pub fn owns(&self, session: &SessionId) -> bool {
        *session == self.session || self.earlier.contains(session)
    }
}

impl<S: Store> Lease<S> {
    pub fn new(
        store: S,
        spec: SessionSpec,
        known: Vec<KnownSession>,
        remember: Remember,
        reports: watch::Sender<Report>,
        rng: fastrand::Rng,
    ) -> Self {
        Self { store, spec, known, remember, reports, rng }
    }

    /// Tries until it has a live session.
    pub async fn acquire(&mut self, may_adopt: bool) -> Tenure {
        let mut backoff = backoff(self.spec.ttl());
        loop {
            let outcome = self.adopt_or_create(may_adopt).await;
            if let Some(session) = self.note(outcome) {
                let earlier =
                    self.known.iter().map(|known| known.id.clone()).filter(|id| *id != session).collect();
                return Tenure { session, earlier };
            }
            sleep(backoff.next(self.rng.f64())).await;
        }
    }

    async fn adopt_or_create(&mut self, may_adopt: bool) -> Result<SessionId, Error> {
        if let Some(last) = self.known.last().filter(|last| may_adopt && last.spec == self.spec)
            && self.store.renew_session(&last.id).await?
        {
            return Ok(last.id.clone());
        }
        let id = self.store.create_session(&self.spec).await?;
        self.known.push(KnownSession { id: id.clone(), spec: self.spec.clone() });
        self.known.drain(..self.known.len().saturating_sub(REMEMBERED));
        (self.remember)(&self.known);
        Ok(id)
    }

    /// Renews the session, and returns when it is gone. An error says nothing about that: without a
    /// leader no session expires, and a new leader starts every TTL afresh.
    pub async fn keep(&mut self, session: &SessionId) {
        let mut backoff = backoff(self.spec.ttl());
        // A first renewal at any point of the period spreads out a fleet that started together.
        let mut next = Instant::now() + self.spec.ttl().mul_f64(0.1 + 0.4 * self.rng.f64());
        loop {
            sleep_until(next).await;
            let asked = Instant::now();
            let outcome = self.store.renew_session(session).await;
            next = match self.note(outcome) {
                Some(false) => return,
                Some(true) => {
                    backoff.reset();
                    asked + self.spec.ttl().mul_f64(0.45 + 0.05 * self.rng.f64())
                }
                None => Instant::now() + backoff.next(self.rng.f64()),
            };
        }
    }

    /// A short wait between two sessions, lest a Consul that loses each one be asked in a tight loop.
    pub async fn pause(&mut self) {
        sleep(backoff(self.spec.ttl()).next(self.rng.f64())).await;
    }

    /// Ends the last session, and the one before it, whose keys it may not have taken over yet.
    pub async fn release(&mut self) -> Result<(), Error> {
        for known in self.known.iter().rev().take(2) {
            self.store.destroy_session(&known.id).await?;
        }
        Ok(())
    }

    fn note<T>(&self, outcome: Result<T, Error>) -> Option<T> {
        let error = outcome.as_ref().err().cloned();
        self.reports.send_if_modified(|report| {
            std::mem::replace(&mut report.lease_error, error) != report.lease_error
        });
        outcome.ok()
    }
}
