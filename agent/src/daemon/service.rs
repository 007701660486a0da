//! Whether the host is in service: its drain and its readiness.

use std::time::Duration;

use consul_mine_cli::unix_time;
use consul_mine_client::{Client, Entry, Read};
use consul_mine_layout::{Column, HostRecord, Out, OutState};
use consul_mine_publish::{Desired, KnownSession, MAX_REASON_BYTES};
use tokio::time::timeout;

use super::destination::Destination;
use crate::control::ReadyStatus;
use crate::ready::{Checker, Settings, Verdict};
use crate::state::Drain;

const RECORD_PATIENCE: Duration = Duration::from_secs(2);

pub struct Service {
    check: Option<(Settings, Checker)>,
    /// When the agent began to wait for its first check.
    started: u64,
}

impl Service {
    pub fn start(settings: Option<&Settings>, client: &Client, before: Verdict) -> Self {
        let check = settings.map(|own| (own.clone(), Checker::start(own.clone(), client.clone(), before)));
        Self { check, started: unix_time() }
    }

    /// A host that is served stays so until a new check has failed it.
    pub fn configure(&mut self, settings: Option<&Settings>, client: &Client) {
        *self = Self { started: self.started, ..Self::start(settings, client, self.verdict()) };
    }

    /// A host with no check is ready.
    pub fn verdict(&self) -> Verdict {
        self.check.as_ref().map_or(Verdict::Ready, |(_, checker)| checker.readiness.borrow().verdict.clone())
    }

    /// Waits for the next verdict. `None` if there is no check.
    pub async fn next_verdict(&mut self) -> Option<Verdict> {
        self.check.as_mut()?.1.readiness.changed().await.ok()?;
        Some(self.verdict())
    }

    pub fn status(&self) -> Option<ReadyStatus> {
        let readiness = self.check.as_ref()?.1.readiness.borrow();
        let passed_at = readiness.passed_at.map(|time| time.as_secs_f64());
        Some(ReadyStatus { passing: readiness.verdict == Verdict::Ready, passed_at })
    }

    /// Since when the host has not been ready, and why.
    pub fn unreadiness(&self) -> Option<(u64, String)> {
        match self.verdict() {
            Verdict::Ready => None,
            Verdict::Unchecked => Some((self.started, "its first check has yet to pass".into())),
            Verdict::Unready { since, reason } => Some((since, reason)),
        }
    }

    /// Why the whole host is out of default answers. A drain outranks the check.
    pub fn out(&self, drain: Option<&Drain>) -> Option<Out> {
        if let Some(Drain { since, reason, .. }) = drain {
            return Some(Out { state: OutState::Drained, since: *since, reason: reason.clone() });
        }
        let covers_host = self.check.as_ref().is_some_and(|(settings, _)| settings.functions.is_empty());
        let (since, mut reason) = self.unreadiness().filter(|_| covers_host)?;
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        Some(Out { state: OutState::Unready, since, reason: Some(reason) })
    }

    pub fn hold_back(&self, desired: &mut Desired, drain: Option<&Drain>) {
        desired.out = self.out(drain);
        if let (Some((settings, _)), Some(_)) = (&self.check, self.unreadiness()) {
            let held = settings.functions.iter().filter(|name| desired.functions.contains_key(*name));
            desired.unready_functions = held.cloned().collect();
        }
    }
}

/// What Consul shows of the last agent's verdict, if a session of this boot still holds the host. So a restart
/// leaves no gap, while a host that has been away waits for its first pass.
pub async fn published_verdict(destination: &Destination, sessions: &[KnownSession]) -> Verdict {
    let Destination { connection, identity } = destination;
    let (reads, mut record) = ([Read::Key(identity.prefix.key(&Column::Hosts, &identity.id))], None);
    let keep = |entry: Entry| {
        if sessions.iter().any(|known| entry.session == Some(&known.id.0)) {
            record = entry.decode().ok().and_then(|bytes| HostRecord::parse(&bytes).ok());
        }
    };
    if !sessions.is_empty() {
        let _ = timeout(RECORD_PATIENCE, connection.client.snapshot(&reads, keep)).await;
    }
    match record {
        Some(HostRecord { out: None, unready_functions, .. }) if unready_functions.is_empty() => {
            Verdict::Ready
        }
        Some(HostRecord { out: Some(Out { state: OutState::Unready, since, reason }), .. }) => {
            Verdict::Unready { since, reason: reason.unwrap_or_default() }
        }
        _ => Verdict::Unchecked,
    }
}
