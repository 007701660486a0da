//! Decides which hosts count. No I/O, and no clock of its own.
//!
//! A deliberate change always passes. So does the loss of a few hosts. A loss that looks like a fault of Consul or
//! of the network is held: those hosts stay as they last were, until they are back or the grace period ends.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Loss;
use consul_mine_layout::HostId;
use tokio::time::Instant;

/// Hosts that are cut off together expire one by one, over the half TTL between their renewals.
pub const TOGETHER: Duration = Duration::from_secs(10);
/// Fewer than this, one by one, are no sign of a common cause.
const MIN_CASCADE: usize = 3;

pub type Hosts<H> = BTreeMap<HostId, H>;

pub struct Gate<H> {
    grace: Duration,
    state: State,
    /// What Consul has now.
    latest: Hosts<H>,
    /// The hosts of the last settled answer, with every deliberate change to them since.
    trusted: Hosts<H>,
    /// The hosts in which the two differ through a loss.
    lost: BTreeMap<HostId, Lost>,
}

enum State {
    /// Losses pass. `passed` says when each did, for those that did so lately.
    Open {
        passed: BTreeMap<HostId, Instant>,
    },
    /// Consul cannot be read, or has just lost data. A host that is missing next may only not have republished yet.
    Outage,
    Holding {
        since: Instant,
    },
}

struct Lost {
    loss: Loss,
    since: Instant,
}

#[derive(Debug, PartialEq)]
pub enum Notice {
    Holding { lost: usize, of: usize },
    AllBack,
    GraceOver,
}

impl<H: Clone + PartialEq> Gate<H> {
    pub fn new(grace: Duration) -> Self {
        let (latest, trusted, lost) = Default::default();
        Self { grace, state: State::open(), latest, trusted, lost }
    }

    /// The grace period starts again afterwards, since hosts cannot republish meanwhile.
    pub fn note_outage(&mut self) {
        self.state = State::Outage;
        self.lost.clear();
    }

    /// Takes what Consul has now. Every change but the `losses` is deliberate.
    pub fn offer(
        &mut self,
        latest: Hosts<H>,
        losses: &BTreeMap<HostId, Loss>,
        now: Instant,
    ) -> Option<Notice> {
        let losses = losses.iter().filter(|(id, _)| latest.get(*id) != self.trusted.get(*id));
        let since = |id| self.lost.get(id).map_or(now, |lost: &Lost| lost.since);
        self.lost = losses.map(|(id, loss)| (id.clone(), Lost { loss: *loss, since: since(id) })).collect();
        self.latest = latest;
        self.trusted.retain(|id, host| match self.latest.get(id) {
            _ if self.lost.contains_key(id) => true,
            Some(latest) => {
                host.clone_from(latest);
                true
            }
            None => false,
        });

        match &mut self.state {
            State::Open { passed } => {
                passed.retain(|id, at| now < *at + TOGETHER && !self.latest.contains_key(id));
                let earlier = passed.len();
                self.looks_like_a_fault(earlier).then(|| self.hold(now, earlier))
            }
            State::Outage if self.lost.is_empty() => self.open(None),
            State::Outage => Some(self.hold(now, 0)),
            State::Holding { .. } if self.lost.is_empty() => self.open(Some(Notice::AllBack)),
            State::Holding { .. } => None,
        }
    }

    /// The hosts that count. `None` while Consul cannot be read.
    pub fn hosts(&self) -> Option<Hosts<H>> {
        match self.state {
            State::Open { .. } => Some(self.latest.clone()),
            State::Outage => None,
            State::Holding { .. } => {
                let unharmed = self.latest.iter().filter(|(id, _)| !self.lost.contains_key(*id));
                Some(unharmed.chain(&self.trusted).map(|(id, host)| (id.clone(), host.clone())).collect())
            }
        }
    }

    /// How many hosts Consul has now. Held ones do not count.
    pub fn live_hosts(&self) -> usize {
        self.latest.len()
    }

    /// Takes [`Self::hosts`] as settled. Until then a hold can still take back the losses that have passed.
    pub fn commit(&mut self, now: Instant) {
        let Some(hosts) = self.hosts() else { return };
        self.trusted = hosts;
        if let State::Open { passed } = &mut self.state {
            passed.extend(std::mem::take(&mut self.lost).into_keys().map(|id| (id, now)));
        }
    }

    /// When the hold ends, if there is one.
    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Holding { since } => Some(since + self.grace),
            State::Open { .. } | State::Outage => None,
        }
    }

    /// Gives up on the hosts that began the hold. Those lost later may be another fault, with its own grace period.
    pub fn end_hold(&mut self) -> Option<Notice> {
        let State::Holding { since } = self.state else { return None };
        for (id, _) in self.lost.extract_if(.., |_, lost| lost.since <= since + TOGETHER) {
            match self.latest.get(&id) {
                Some(host) => self.trusted.insert(id, host.clone()),
                None => self.trusted.remove(&id),
            };
        }
        self.state = match self.lost.values().map(|lost| lost.since).min() {
            Some(since) if self.looks_like_a_fault(0) => State::Holding { since },
            _ => State::open(),
        };
        Some(Notice::GraceOver)
    }

    /// `earlier` hosts were lost a moment ago, and have passed.
    fn looks_like_a_fault(&self, earlier: usize) -> bool {
        let (lost, hosts) = (self.lost.len(), self.trusted.len());
        let is_most = 2 * lost > hosts;
        let is_cascade = lost > 0 && lost + earlier >= MIN_CASCADE && 2 * (lost + earlier) > hosts + earlier;
        is_most || is_cascade || self.lost.values().any(|lost| lost.loss == Loss::Data)
    }

    fn hold(&mut self, now: Instant, earlier: usize) -> Notice {
        self.state = State::Holding { since: now };
        let revived = self.lost.keys().filter(|id| !self.trusted.contains_key(*id)).count();
        Notice::Holding { lost: self.lost.len() + earlier, of: self.trusted.len() + revived + earlier }
    }

    fn open(&mut self, notice: Option<Notice>) -> Option<Notice> {
        self.state = State::open();
        notice
    }
}

impl State {
    fn open() -> Self {
        Self::Open { passed: BTreeMap::new() }
    }
}

#[cfg(test)]
#[path = "gate_tests.rs"]
mod tests;
