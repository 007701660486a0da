//! How long a strict query waits for a function that fails. No I/O, and no clock of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use consul_mine_layout::HostId;
use tokio::time::Instant;

pub struct Strict {
    grace: Duration,
    /// The hosts on which a function is failing or pending.
    failing: BTreeSet<HostId>,
    /// Those of them that have had their grace period. One host that fails for good must not delay every change.
    given_up: BTreeSet<HostId>,
    waits_until: Option<Instant>,
}

impl Strict {
    pub fn new(grace: Duration) -> Self {
        let (failing, given_up) = Default::default();
        Self { grace, failing, given_up, waits_until: None }
    }

    /// True if this begins a wait.
    pub fn note_failing(&mut self, failing: BTreeSet<HostId>, now: Instant) -> bool {
        self.given_up.retain(|id| failing.contains(id));
        self.failing = failing;
        let before = self.waits_until;
        self.waits_until = (self.failing != self.given_up).then(|| before.unwrap_or(now + self.grace));
        before.is_none() && self.waits_until.is_some()
    }

    pub fn failing(&self) -> &BTreeSet<HostId> {
        &self.failing
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waits_until
    }

    pub fn give_up(&mut self) {
        self.given_up.clone_from(&self.failing);
        self.waits_until = None;
    }
}
