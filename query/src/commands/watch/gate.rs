//! Decides when a new answer may be shown. No I/O, and no clock of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use consul_mine_layout::HostId;
use tokio::time::Instant;

/// An answer that never stops changing is shown after this many times the settling time.
const MAX_SETTLES: u32 = 10;
/// Hosts that are cut off together expire one by one, over the half TTL between their renewals.
const TOGETHER: Duration = Duration::from_secs(10);
/// Fewer than this, one by one, are no sign of a common cause.
const MIN_CASCADE: usize = 3;
/// Agents retry this often at most, so after an outage they are all back once nobody has come for this long.
const REFILL: Duration = Duration::from_secs(5);

pub struct Draft {
    pub text: String,
    pub hosts: BTreeMap<HostId, Version>,
}

/// Which value of a host this is.
#[derive(Clone, Copy, Default)]
pub struct Version {
    pub written_at: u64,
    pub digest: u64,
}

impl Draft {
    /// Whether the host is missing, or has gone back to a value from before `version`.
    fn lacks(&self, id: &HostId, version: Version) -> bool {
        self.hosts
            .get(id)
            .is_none_or(|own| own.written_at < version.written_at && own.digest != version.digest)
    }
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub min_hosts: usize,
    pub settle: Duration,
    pub grace: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Show(String),
    TooFew(usize),
    Holding { missing: usize, of: usize },
    AllBack,
    GraceOver,
}

pub struct Gate {
    rules: Rules,
    shown: Option<Draft>,
    pending: Option<Pending>,
    hold: Hold,
    /// Consul may have lost data, so that any missing host may just not have republished yet.
    shaken: bool,
    /// When each host left the shown answer, for those that did so lately.
    departed: BTreeMap<HostId, Instant>,
}

struct Pending {
    draft: Draft,
    first_change: Instant,
    last_change: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    None,
    Until(Instant),
    /// The grace period has passed, so this loss is not held a second time.
    Over,
}

impl Gate {
    pub fn new(rules: Rules) -> Self {
        Self { rules, shown: None, pending: None, hold: Hold::None, shaken: false, departed: BTreeMap::new() }
    }

    pub fn shake(&mut self) {
        self.shaken = true;
    }

    /// Consul cannot be read. What was waiting to be shown may be out of date, and hosts cannot republish.
    pub fn lose_sight(&mut self) {
        (self.pending, self.hold, self.shaken) = (None, Hold::None, true);
    }

    /// Takes the latest answer.
    pub fn offer(&mut self, draft: Draft, now: Instant) -> Vec<Event> {
        let was_held = matches!(self.hold, Hold::Until(_));
        let mut events = Vec::from_iter(self.weigh_loss(&draft, now));
        let was_too_few = self.pending.as_ref().is_some_and(|pending| self.is_too_few(&pending.draft));
        if self.is_too_few(&draft) && !was_too_few {
            events.push(Event::TooFew(draft.hosts.len()));
        }
        self.pending = match self.pending.take() {
            _ if self.shown.as_ref().is_some_and(|shown| shown.text == draft.text) => {
                self.shown = Some(draft);
                None
            }
            Some(pending) if pending.draft.text == draft.text => Some(Pending { draft, ..pending }),
            Some(pending) if !was_too_few && !was_held => {
                Some(Pending { draft, last_change: now, ..pending })
            }
            _ => Some(Pending { draft, first_change: now, last_change: now }),
        };
        events
    }

    fn weigh_loss(&mut self, draft: &Draft, now: Instant) -> Option<Event> {
        let shown = &self.shown.as_ref()?.hosts;
        self.departed.retain(|id, left| now < *left + TOGETHER && !draft.hosts.contains_key(id));
        let lacking: Vec<_> = shown.iter().filter(|(id, version)| draft.lacks(id, **version)).collect();
        let is_rolled_back = lacking.iter().any(|(id, _)| draft.hosts.contains_key(*id));
        let shaken = std::mem::take(&mut self.shaken) || is_rolled_back;
        let (missing, earlier) = (lacking.len(), self.departed.len());
        let is_most = 2 * missing > shown.len();
        let is_cascade = missing + earlier >= MIN_CASCADE && 2 * (missing + earlier) > shown.len() + earlier;
        match self.hold {
            _ if missing == 0 => matches!(std::mem::replace(&mut self.hold, Hold::None), Hold::Until(_))
                .then_some(Event::AllBack),
            Hold::None if shaken || is_most || is_cascade => {
                self.hold = Hold::Until(now + self.rules.grace);
                Some(Event::Holding { missing: missing + earlier, of: shown.len() + earlier })
            }
            _ => None,
        }
    }

    /// When [`Self::poll`] next has something to say.
    pub fn deadline(&self) -> Option<Instant> {
        if let Hold::Until(end) = self.hold {
            return Some(end);
        }
        let pending = self.pending.as_ref().filter(|pending| !self.is_too_few(&pending.draft))?;
        let settle = match self.shown {
            Some(_) => self.rules.settle,
            // With no earlier answer to compare, only time tells whether Consul is still filling up.
            None if self.shaken => self.rules.settle.max(REFILL),
            None => Duration::ZERO,
        };
        Some((pending.last_change + settle).min(pending.first_change + settle * MAX_SETTLES))
    }

    pub fn poll(&mut self, now: Instant) -> Option<Event> {
        self.deadline().filter(|deadline| *deadline <= now)?;
        if matches!(self.hold, Hold::Until(_)) {
            self.hold = Hold::Over;
            return Some(Event::GraceOver);
        }
        let draft = self.pending.take()?.draft;
        if std::mem::replace(&mut self.hold, Hold::None) == Hold::None {
            let left = self
                .shown
                .iter()
                .flat_map(|shown| shown.hosts.keys())
                .filter(|id| !draft.hosts.contains_key(*id));
            self.departed.extend(left.map(|id| (id.clone(), now)));
        }
        self.shaken &= self.shown.is_some();
        Some(Event::Show(self.shown.insert(draft).text.clone()))
    }

    fn is_too_few(&self, draft: &Draft) -> bool {
        draft.hosts.len() < self.rules.min_hosts
    }
}

#[cfg(test)]
#[path = "gate_tests.rs"]
mod tests;
