//! One host of a watch, and whether its change is deliberate or a loss. No I/O.
//!
//! A change is deliberate if the host says so itself, in keys that it wrote after it was seen. A restored snapshot
//! can say the same, but only with older indexes.

use std::rc::Rc;

use consul_mine_layout::OutState;
use consul_mine_read::{Host, Query, States};
use tokio::time::Instant;

use crate::evidence::Facts;

#[derive(Default)]
pub struct Member {
    /// As it was before any loss. `None` if it was not in the answer.
    pub kept: Option<Version>,
    /// As Consul has it now.
    pub latest: Option<Version>,
    /// Whatever has changed it since `kept` has a higher index than this.
    pub since: u64,
    /// Why `latest` cannot simply replace `kept`.
    pub loss: Option<Loss>,
    /// It has joined, and has yet to take the place of a lost host.
    pub is_new: bool,
}

#[derive(Clone)]
pub struct Version {
    pub host: Rc<Host>,
    /// False if the flags or the form leave it out of the answer.
    pub is_visible: bool,
}

#[derive(Clone, Copy)]
pub struct Loss {
    pub kind: Kind,
    pub began: Instant,
    /// `None` for one that passes once the answer has settled.
    pub held_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The host has no session: it has expired or stopped, or Consul has lost it.
    Gone,
    /// The host lives, but fails its readiness check or has no value yet.
    Unready,
    /// Its value has become one that the flags or the form leave out.
    Blank,
    /// Its record names keys that Consul lacks.
    MissingKeys,
    /// Consul has gone back to older keys.
    RolledBack,
}

/// What the evidence says of one host.
pub struct Case<'a> {
    pub facts: &'a Facts,
    /// False if the token may not read them.
    pub has_records: bool,
    /// The index that the reading reflects.
    pub index: u64,
}

impl Case<'_> {
    /// Whether the host has written since the reading, which its words then do not explain.
    pub fn is_ahead(&self) -> bool {
        self.facts.changed_at().is_some_and(|at| at > self.index)
    }
}

impl Member {
    pub fn kept_host(&self) -> Option<&Host> {
        self.kept.as_ref().map(|kept| &*kept.host)
    }

    pub fn was_visible(&self) -> bool {
        self.kept.as_ref().is_some_and(|kept| kept.is_visible)
    }

    pub fn is_visible(&self) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.is_visible)
    }

    /// Whether the host itself is lost, rather than some of its data.
    pub fn is_absent(&self) -> bool {
        self.loss.is_some_and(|loss| matches!(loss.kind, Kind::Gone | Kind::Unready))
    }

    pub fn held_until(&self) -> Option<Instant> {
        self.loss?.held_until
    }

    /// The datacenter whose indexes `since` counts in.
    pub fn datacenter(&self) -> &str {
        self.kept.as_ref().or(self.latest.as_ref()).map_or("", |version| datacenter_of(&version.host))
    }

    /// Takes `latest`, which a reading that reflects `index` found, as the truth.
    pub fn accept(&mut self, index: u64) {
        let is_same = self.kept_host().zip(self.latest.as_ref()).is_some_and(|(kept, latest)| {
            (kept.written_at, kept.session) == (latest.host.written_at, latest.host.session)
        });
        if !is_same || self.loss.is_some() || self.since == 0 {
            self.since = index.max(self.latest.as_ref().map_or(0, |latest| latest.host.written_at));
        }
        self.is_new = self.is_visible() && (self.is_new || !self.was_visible());
        (self.kept, self.loss) = (self.latest.clone(), None);
    }

    /// Whether [`Self::judge`] needs evidence for this change.
    pub fn is_suspect(&self, query: &Query, host: Option<&Host>) -> bool {
        !self.missing(query, host).is_empty() || host.is_some_and(|host| self.looks_older(query, host))
    }

    /// `None` if nothing is lost, or the change is deliberate.
    pub fn judge(&self, query: &Query, host: Option<&Host>, case: &Case) -> Option<Kind> {
        let (facts, missing) = (case.facts, self.missing(query, host));
        let has_written = facts.changed_at().map(|at| at > self.since || facts.returned_at.is_some());
        if missing.is_empty() {
            let is_explained = match self.kept {
                // A host can join with old values, by a change of its grains.
                None => !case.has_records || has_written == Some(true),
                Some(_) => facts.returned_at.is_some(),
            };
            let is_older = self.looks_older(query, host?) && (!is_explained || case.is_ahead());
            return is_older.then_some(Kind::RolledBack);
        }
        match has_written {
            _ if facts.is_evicted => None,
            None => Some(Kind::Gone),
            Some(true) => self.judge_by_record(query, &missing, facts),
            Some(false) => match self.judge_by_record(query, &missing, facts) {
                Some(Kind::MissingKeys) => Some(Kind::MissingKeys),
                _ => Some(Kind::RolledBack),
            },
        }
    }

    /// Whether the host has come, or has other values, with nothing that was written since it was seen.
    fn looks_older(&self, query: &Query, host: &Host) -> bool {
        match self.kept_host() {
            None => host.changed_at.max(host.written_at) <= self.since,
            Some(kept) => {
                let is_old = host.written_at <= self.since && kept.datacenter == host.datacenter;
                let differs = |at| host.value(at).is_some_and(|value| kept.value(at) != Some(value));
                is_old && (0..query.want.functions.len()).any(differs)
            }
        }
    }

    /// The positions of the functions that have lost their values. Restricting one is the host's own doing.
    fn missing(&self, query: &Query, host: Option<&Host>) -> Vec<usize> {
        let has =
            |host: Option<&Host>, at| host.is_some_and(|own| own.value(at).is_some() || own.restricts(at));
        (0..query.want.functions.len()).filter(|at| has(self.kept_host(), *at) && !has(host, *at)).collect()
    }

    fn judge_by_record(&self, query: &Query, missing: &[usize], facts: &Facts) -> Option<Kind> {
        let live = facts.record.as_ref()?;
        let Some(record) = &live.record else { return Some(Kind::MissingKeys) };
        if facts.grains.as_ref().is_some_and(|grains| !grains.match_target) {
            return None;
        }
        if let Some(out) = record.out.as_ref().filter(|_| query.states == States::Up) {
            return (out.state == OutState::Unready).then_some(Kind::Unready);
        }
        let mut names = missing.iter().map(|at| &query.want.functions[*at]);
        names.find_map(|name| {
            if record.publishes(name) {
                return Some(Kind::MissingKeys);
            }
            if record.unready_functions.contains(name) {
                return Some(Kind::Unready);
            }
            let is_failing = record.functions.get(name)?.failing_since.is_some();
            // Under one session a host drops a value only when told to. Under a new one it may not have run yet.
            let is_pending = self.kept_host()?.session != Some(live.session);
            (is_failing || is_pending).then_some(Kind::Unready)
        })
    }
}

/// Whether one can stand for the other. Details are seldom asked for, and are not compared.
pub fn is_same(query: &Query, left: &Host, right: &Host) -> bool {
    let origin = |host: &Host| (host.written_at, host.changed_at, host.session);
    let agree = |at| (left.value(at), left.restricts(at)) == (right.value(at), right.restricts(at));
    origin(left) == origin(right)
        && (&left.grains, &left.datacenter) == (&right.grains, &right.datacenter)
        && left.details.is_none()
        && (0..query.want.functions.len()).all(agree)
}

/// The local one has the empty name.
pub fn datacenter_of(host: &Host) -> &str {
    host.datacenter.as_deref().map_or("", String::as_str)
}
