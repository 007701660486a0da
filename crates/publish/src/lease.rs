//! The session: adopting or creating one, and renewing it until Consul says that it is gone.

use std::pin::pin;
use std::time::Duration;

use consul_mine_client::{Backoff, Error, SessionId, SessionSpec};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::report::Reporter;
use crate::sessions::OwnSessions;
use crate::{Heartbeat, KnownSession, Publication, SavedSessions, Store};

pub struct Lease<S> {
    store: S,
    spec: SessionSpec,
    pub sessions: SavedSessions,
    /// A renewal vouches for the host's data, so each one needs a sign of life from the loop that supplies it.
    pub main_loop: Option<Heartbeat>,
    /// When Consul was last asked to start the TTL afresh, and did.
    renewed_at: Option<Instant>,
    reporter: Reporter,
    rng: fastrand::Rng,
}

enum Request {
    Create,
    Renew(SessionId),
}

/// Retries stay frequent enough for a host to be back within one TTL of Consul's return.
pub fn backoff(ttl: Duration) -> Backoff {
    Backoff::new((ttl / 3).min(Duration::from_secs(5)))
}

impl<S: Store> Lease<S> {
    pub fn new(
        store: S,
        spec: SessionSpec,
        sessions: SavedSessions,
        reporter: Reporter,
        rng: fastrand::Rng,
    ) -> Self {
        Self { store, spec, sessions, main_loop: None, renewed_at: None, reporter, rng }
    }

    /// Tries until it has a live session.
    pub async fn acquire(&mut self, may_adopt: bool) -> OwnSessions {
        let last = self.sessions.known.last().filter(|last| may_adopt && last.spec == self.spec);
        let is_adopted = match last {
            Some(last) => self.until_answered(&Request::Renew(last.id.clone())).await,
            None => false,
        };
        if !is_adopted {
            self.until_answered(&Request::Create).await;
        }
        self.sessions.own().expect("a session was just adopted or created")
    }

    /// Renews the session, and returns when it is gone. An error says nothing about that: without a
    /// leader no session expires, and a new leader starts every TTL afresh.
    pub async fn keep(&mut self, session: &SessionId) {
        // A first renewal at any point of the period spreads out a fleet that started together.
        let mut part_of_ttl = 0.1 + 0.4 * self.rng.f64();
        loop {
            sleep_until(self.renewed_at.unwrap_or_else(Instant::now) + self.spec.ttl().mul_f64(part_of_ttl))
                .await;
            if !self.until_answered(&Request::Renew(session.clone())).await {
                return;
            }
            if self.reporter.state() == Publication::Published {
                self.sessions.forget_old();
            }
            part_of_ttl = 0.45 + 0.05 * self.rng.f64();
        }
    }

    /// Tries until Consul answers, and reports it if the session must have expired meanwhile.
    /// Returns whether there is a live session.
    async fn until_answered(&mut self, request: &Request) -> bool {
        let (reporter, ttl, renewed_at) = (self.reporter.clone(), self.spec.ttl(), self.renewed_at);
        let mut tries = pin!(async {
            if let (Some(main_loop), Some(renewed_at)) = (&self.main_loop, renewed_at) {
                main_loop.since(renewed_at).await;
            }
            let mut backoff = backoff(ttl);
            loop {
                match self.ask(request).await {
                    Ok(is_live) => return is_live,
                    Err(error) => self.reporter.update(|report| report.lease_error = Some(error)),
                }
                sleep(backoff.next(self.rng.f64())).await;
            }
        });
        let is_live = match timeout_at(renewed_at.unwrap_or_else(Instant::now) + ttl * 2, &mut tries).await {
            Ok(is_live) => is_live,
            Err(_) => {
                reporter.update(|report| report.is_overdue = true);
                tries.await
            }
        };
        reporter.update(|report| {
            report.lease_error = None;
            report.is_overdue &= !is_live;
        });
        is_live
    }

    async fn ask(&mut self, request: &Request) -> Result<bool, Error> {
        let asked = Instant::now();
        match request {
            Request::Create => {
                let id = self.store.create_session(&self.spec).await?;
                self.sessions.add(KnownSession { id, spec: self.spec.clone() });
            }
            Request::Renew(session) => {
                if !self.store.renew_session(session).await? {
                    return self.confirm_loss(session).await.map(|()| false);
                }
            }
        }
        self.renewed_at = Some(asked);
        Ok(true)
    }

    /// A server that has just restarted denies all knowledge of a live session, until it has applied its log.
    async fn confirm_loss(&self, session: &SessionId) -> Result<(), Error> {
        if self.store.has_session(session).await? {
            let text = "a server that is still starting did not know the session".into();
            return Err(Error::Unavailable { status: 404, text });
        }
        Ok(())
    }

    /// A short wait between two sessions, lest a Consul that loses each one be asked in a tight loop.
    pub async fn pause(&mut self) {
        sleep(backoff(self.spec.ttl()).next(self.rng.f64())).await;
    }

    /// Ends the last session, the one before it, whose keys it may not have taken over yet, and `holder`
    /// if it is ours.
    pub async fn release(&mut self, holder: Option<&SessionId>) -> Result<(), Error> {
        for (age, known) in self.sessions.known.iter().rev().enumerate() {
            if age < 2 || Some(&known.id) == holder {
                self.store.destroy_session(&known.id).await?;
            }
        }
        Ok(())
    }
}
