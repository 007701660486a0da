//! Decides when a new answer may be shown. No I/O, and no clock of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_layout::HostId;
use tokio::time::Instant;

/// An answer that never stops changing is shown after this many times the settling time.
const MAX_SETTLES: u32 = 10;
/// Hosts that are cut off together expire one by one, over the half TTL between their renewals.
const TOGETHER: Duration = Duration::from_secs(10);
/// Fewer than this, one by one, are no sign of a common cause.
const MIN_CASCADE: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub text: String,
    pub ids: BTreeSet<HostId>,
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
            events.push(Event::TooFew(draft.ids.len()));
        }
        self.pending = match self.pending.take() {
            _ if self.shown.as_ref().is_some_and(|shown| shown.text == draft.text) => None,
            Some(pending) if pending.draft == draft => Some(pending),
            Some(pending) if !was_too_few && !was_held => {
                Some(Pending { draft, last_change: now, ..pending })
            }
            _ => Some(Pending { draft, first_change: now, last_change: now }),
        };
        events
    }

    fn weigh_loss(&mut self, draft: &Draft, now: Instant) -> Option<Event> {
        let shaken = std::mem::take(&mut self.shaken);
        let shown = &self.shown.as_ref()?.ids;
        self.departed.retain(|id, left| now < *left + TOGETHER && !draft.ids.contains(id));
        let (missing, earlier) = (shown.difference(&draft.ids).count(), self.departed.len());
        let is_most = 2 * missing > shown.len();
        let is_cascade = missing + earlier >= MIN_CASCADE && 2 * (missing + earlier) > shown.len() + earlier;
        match self.hold {
            _ if missing == 0 => matches!(std::mem::replace(&mut self.hold, Hold::None), Hold::Until(_))
                .then_some(Event::AllBack),
            Hold::None if shaken || is_most || is_cascade => {
                self.hold = Hold::Until(now + self.rules.grace);
                Some(Event::Holding { missing, of: shown.len() })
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
        let settle = if self.shown.is_some() { self.rules.settle } else { Duration::ZERO };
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
            let left = self.shown.iter().flat_map(|shown| shown.ids.difference(&draft.ids));
            self.departed.extend(left.map(|id| (id.clone(), now)));
        }
        Some(Event::Show(self.shown.insert(draft).text.clone()))
    }

    fn is_too_few(&self, draft: &Draft) -> bool {
        draft.ids.len() < self.rules.min_hosts
    }
}

#[cfg(test)]
#[path = "gate_tests.rs"]
mod tests;
