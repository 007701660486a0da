//! The host's session: finding it a node, and renewing it until Consul says that it is gone.

use std::pin::pin;
use std::time::Duration;

use consul_mine_client::{Backoff, Error, Kv, SessionId, SessionSpec};
use consul_mine_layout::{SHARED_NODE, own_node, policy};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::report::Reporter;
use crate::{Heartbeat, Identity, Publication};

/// How many old sessions stay known, so that one which a restored snapshot revives is known as ours.
const SESSIONS_KEPT: usize = 8;
/// How often a host on its Consul client's node tries for a better one.
const TRY_TO_MOVE_EVERY: Duration = Duration::from_secs(45);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownSession {
    pub id: SessionId,
    pub spec: SessionSpec,
}

/// Called with the known sessions, oldest first, before a new one holds any key.
pub type SaveSessions = Box<dyn FnMut(&[KnownSession]) + Send + Sync>;

/// The sessions that a host has made since it booted, which let a publisher take over from the one before it.
/// The default knows and saves nothing.
pub struct SavedSessions {
    /// What `save` was last given in this boot.
    pub known: Vec<KnownSession>,
    pub save: SaveSessions,
}

/// The session in use, and the earlier ones whose keys it may take over.
pub(crate) struct OwnSessions {
    pub current: SessionId,
    /// The node of `current`. `None` is the Consul client's.
    pub node: Option<String>,
    /// Whether `current` may have held keys before this publisher took it up.
    pub is_adopted: bool,
    pub earlier: Vec<SessionId>,
}

pub(crate) struct Lease<K> {
    kv: K,
    identity: Identity,
    sessions: SavedSessions,
    /// A renewal vouches for the host's data, so each one needs a sign of life from the loop that supplies it.
    pub main_loop: Option<Heartbeat>,
    /// When Consul was last asked to start the TTL afresh, and did.
    renewed_at: Option<Instant>,
    tried_to_move_at: Option<Instant>,
    reporter: Reporter,
    rng: fastrand::Rng,
}

/// What came of asking for a live session.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Session {
    Renewed,
    /// There is a new one, which has yet to take the keys over.
    Created,
    Gone,
}

impl Default for SavedSessions {
    fn default() -> Self {
        Self { known: Vec::new(), save: Box::new(|_| {}) }
    }
}

impl OwnSessions {
    pub fn contains(&self, session: &SessionId) -> bool {
        *session == self.current || self.earlier.contains(session)
    }
}

/// Retries stay frequent enough for a host to be back within one TTL of Consul's return, and for hosts with a
/// local Consul to be back within one refill.
pub(crate) fn backoff(ttl: Duration, is_local: bool) -> Backoff {
    Backoff::new((ttl / 3).min(Duration::from_secs(if is_local { 3 } else { 5 })))
}

impl<K: Kv> Lease<K> {
    pub fn new(
        kv: K,
        identity: Identity,
        sessions: SavedSessions,
        reporter: Reporter,
        rng: fastrand::Rng,
    ) -> Self {
        Self {
            kv,
            identity,
            sessions,
            main_loop: None,
            renewed_at: None,
            tried_to_move_at: None,
            reporter,
            rng,
        }
    }

    /// `None` if there is no session yet.
    pub fn sessions(&self) -> Option<OwnSessions> {
        let (last, earlier) = self.sessions.known.split_last()?;
        Some(OwnSessions {
            current: last.id.clone(),
            node: last.spec.node.clone(),
            is_adopted: false,
            earlier: earlier.iter().map(|known| known.id.clone()).collect(),
        })
    }

    /// Until the newest session has held the keys, any of the others may be the one that does.
    pub fn forget_old_sessions(&mut self) {
        let SavedSessions { known, save } = &mut self.sessions;
        if known.len() > SESSIONS_KEPT {
            known.drain(..known.len() - SESSIONS_KEPT);
            save(known);
        }
    }

    /// Tries until it has a live session.
    pub async fn acquire(&mut self, may_adopt: bool) -> OwnSessions {
        let is_usable = |last: &&KnownSession| {
            may_adopt && self.nodes().into_iter().any(|node| last.spec == self.spec(node))
        };
        let mut session = Session::Gone;
        if let Some(last) = self.sessions.known.last().filter(is_usable) {
            session = self.until_answered(Some(&last.id.clone())).await;
        }
        if session == Session::Gone {
            self.until_answered(None).await;
        }
        let sessions = self.sessions().expect("a session was just adopted or created");
        // On the shared node, hosts with tokens of their own could end each other's sessions.
        let rules = policy::node(&own_node(&self.identity.id));
        self.reporter.update(|report| {
            report.session_node.clone_from(&sessions.node);
            report.node_rules =
                rules.lines().filter(|_| sessions.node.is_none()).map(str::to_owned).collect();
        });
        OwnSessions { is_adopted: session == Session::Renewed, ..sessions }
    }

    /// Renews the session, and returns when it is gone or has a successor. An error says nothing about that:
    /// without a leader no session expires, and a new leader starts every TTL afresh.
    pub async fn keep(&mut self, session: &SessionId) -> Session {
        // A first renewal at any point of the period spreads out a fleet that started together.
        let mut part_of_ttl = 0.1 + 0.4 * self.rng.f64();
        loop {
            let period = self.identity.ttl.mul_f64(part_of_ttl);
            sleep_until(self.renewed_at.unwrap_or_else(Instant::now) + period).await;
            match self.until_answered(Some(session)).await {
                Session::Renewed => {}
                other => return other,
            }
            if self.reporter.state() == Publication::Published {
                self.forget_old_sessions();
            }
            part_of_ttl = 0.45 + 0.05 * self.rng.f64();
        }
    }

    /// Renews `session`, or else creates one. Tries until Consul answers, and reports it if the session must
    /// have expired meanwhile.
    async fn until_answered(&mut self, session: Option<&SessionId>) -> Session {
        let (reporter, ttl, renewed_at) = (self.reporter.clone(), self.identity.ttl, self.renewed_at);
        let mut tries = pin!(async {
            if let (Some(main_loop), Some(renewed_at)) = (&self.main_loop, renewed_at) {
                main_loop.since(renewed_at).await;
            }
            let mut backoff = backoff(ttl, self.kv.is_local());
            loop {
                let answer = match session {
                    Some(session) => self.renew(session).await,
                    None => self.create().await,
                };
                match answer {
                    Ok(session) => return session,
                    Err(error) => self.reporter.update(|report| report.lease_error = Some(error)),
                }
                sleep(backoff.next(self.rng.f64())).await;
            }
        });
        let session = match timeout_at(renewed_at.unwrap_or_else(Instant::now) + ttl * 2, &mut tries).await {
            Ok(session) => session,
            Err(_) => {
                reporter.update(|report| report.is_overdue = true);
                tries.await
            }
        };
        reporter.update(|report| {
            report.lease_error = None;
            report.is_overdue &= session == Session::Gone;
        });
        session
    }

    async fn renew(&mut self, session: &SessionId) -> Result<Session, Error> {
        let asked = Instant::now();
        match self.kv.renew_session(session).await {
            Ok(true) => self.renewed_at = Some(asked),
            // A server that has just restarted denies all knowledge of a live session, until it has applied its log.
            Ok(false) if self.kv.session(session).await?.is_some() => {
                let text = "a server that is still starting did not know the session".into();
                return Err(Error::Unavailable { status: 404, text });
            }
            Ok(false) => return Ok(Session::Gone),
            // The token has changed, and may have the right to another node.
            Err(error) if lacks_rule(&error) => return self.create().await.map_err(|_| error),
            Err(error) => return Err(error),
        }
        Ok(if self.leave_client_node().await { Session::Created } else { Session::Renewed })
    }

    /// The nodes that the session may belong to, best first. `None` is the Consul client's.
    fn nodes(&self) -> Vec<Option<String>> {
        match &self.identity.node {
            Some(node) => vec![Some(node.clone())],
            None => vec![Some(SHARED_NODE.into()), Some(own_node(&self.identity.id)), None],
        }
    }

    /// The name holds the prefix and the id, so a session is never adopted for other keys than it holds.
    fn spec(&self, node: Option<String>) -> SessionSpec {
        let Identity { prefix, id, ttl, .. } = &self.identity;
        SessionSpec { name: prefix.session_name(id), ttl_ms: ttl.as_millis() as u64, node }
    }

    /// Creates a session on the first node that the token may use.
    async fn create(&mut self) -> Result<Session, Error> {
        let mut outcome = Ok(());
        for node in self.nodes() {
            outcome = self.create_on(node.clone()).await;
            if let (Err(error), Some(node)) = (&outcome, node)
                && error.is_node_missing()
                && self.identity.node.is_none()
            {
                outcome = self.register_and_create_on(node).await;
            }
            if !outcome.as_ref().is_err_and(lacks_rule) {
                break;
            }
        }
        self.tried_to_move_at = Some(Instant::now());
        outcome.map(|()| Session::Created)
    }

    /// Now and then, tries whether the token has gained the right to a node of our own. Registering comes first,
    /// since a denial of that costs no Raft entry.
    async fn leave_client_node(&mut self) -> bool {
        let is_on_client_node = self.sessions.known.last().is_some_and(|last| last.spec.node.is_none());
        if !is_on_client_node || self.tried_to_move_at.is_some_and(|last| last.elapsed() < TRY_TO_MOVE_EVERY)
        {
            return false;
        }
        self.tried_to_move_at = Some(Instant::now());
        for node in self.nodes().into_iter().flatten() {
            match self.register_and_create_on(node).await {
                Err(error) if lacks_rule(&error) => {}
                outcome => return outcome.is_ok(),
            }
        }
        false
    }

    async fn register_and_create_on(&mut self, node: String) -> Result<(), Error> {
        self.kv.register_node(&node).await?;
        self.create_on(Some(node)).await
    }

    async fn create_on(&mut self, node: Option<String>) -> Result<(), Error> {
        let (asked, spec) = (Instant::now(), self.spec(node));
        let id = self.kv.create_session(&spec).await?;
        self.sessions.known.push(KnownSession { id, spec });
        (self.sessions.save)(&self.sessions.known);
        self.renewed_at = Some(asked);
        Ok(())
    }

    /// A short wait between two sessions, lest a Consul that loses each one be asked in a tight loop.
    pub async fn pause(&mut self) {
        sleep(backoff(self.identity.ttl, self.kv.is_local()).next(self.rng.f64())).await;
    }

    /// Ends the last session, the one before it, whose keys it may not have taken over yet, and `holder`
    /// if it is ours.
    pub async fn release(&mut self, holder: Option<&SessionId>) -> Result<(), Error> {
        for (age, known) in self.sessions.known.iter().rev().enumerate() {
            let holds_keys = Some(&known.id) == holder;
            if age < 2 || holds_keys {
                match self.kv.destroy_session(&known.id).await {
                    // The host has left that node, since its token lost the right to it.
                    Err(error) if lacks_rule(&error) && age > 0 && !holds_keys => {}
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }

    /// Removes the node that is named after the host, unless a session is left on it. Consul never would.
    pub async fn remove_own_node(&self) -> Result<(), Error> {
        let node = own_node(&self.identity.id);
        let is_ours = self.identity.node.is_none()
            && self.sessions.known.last().is_some_and(|last| last.spec.node.as_ref() == Some(&node));
        if is_ours && !self.kv.sessions().await?.iter().any(|it| it.node.eq_ignore_ascii_case(&node)) {
            self.kv.deregister_node(&node).await?;
        }
        Ok(())
    }
}

/// Whether Consul knows the token, and it lacks a rule.
fn lacks_rule(error: &Error) -> bool {
    matches!(error, Error::Denied { .. }) && !error.is_unknown_token()
}
