//! Compares each answer with the hosts as last seen, and tells a deliberate change from a loss. No I/O.
//!
//! A change is deliberate if the host says so itself, in a record or in grains that it wrote after it was seen. A
//! restored snapshot can say the same, but only with older indexes.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::Duration;

use consul_mine_layout::{HostId, OutState};
use foldhash::quality::FixedState;
use tokio::time::Instant;

use super::evidence::Evidence;
use consul_mine_read::{Host, Query, Session, States};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The host has no session: it has expired or stopped, or Consul has lost it.
    Gone,
    /// The host lives, but fails its readiness check or has no value yet.
    Unready,
    /// Consul has lost some of a live host's keys, or has gone back to older ones.
    Data,
}

type Hosts = [(HostId, Host)];

pub struct History {
    /// How long a loss is reported.
    period: Duration,
    hosts: BTreeMap<HostId, Seen>,
    /// The index that the last answer reflected.
    read_at: u64,
}

/// A host as it was before any loss.
#[derive(Clone)]
struct Seen {
    /// `None` for a host that was not in the answer.
    version: Option<Version>,
    /// The index of the first read that found it so.
    since: u64,
    lost_at: Option<Instant>,
}

#[derive(Clone, PartialEq)]
struct Version {
    /// The positions of the functions that have values.
    functions: Vec<usize>,
    digest: u64,
    written_at: u64,
    session: Option<Session>,
}

impl History {
    pub fn new(period: Duration) -> Self {
        Self { period, hosts: BTreeMap::new(), read_at: 0 }
    }

    /// The hosts whose change [`Self::advance`] cannot judge without evidence.
    pub fn suspects(&self, hosts: &Hosts) -> Vec<HostId> {
        let changes = self.with_newcomers(hosts).into_iter();
        let suspects = changes.filter(|(id, seen)| match (&seen.version, find(hosts, id)) {
            (None, host) => host.is_some_and(|host| seen.predates(host)),
            (Some(_), None) => true,
            (Some(version), Some(host)) => !version.missing(Some(host)).is_empty(),
        });
        suspects.map(|(id, _)| id).collect()
    }

    /// Whether a value that is unchanged has a lower index than before, as after a wipe of Consul.
    pub fn has_gone_back(&self, query: &Query, hosts: &Hosts) -> bool {
        let went_back = |(id, host): &(HostId, Host)| {
            let before = self.hosts.get(id).and_then(|seen| seen.version.as_ref());
            before.is_some_and(|before| host.written_at < before.written_at && digest(host) == before.digest)
        };
        // A copy may be older than the live key that it stands in for.
        query.states == States::Up && hosts.iter().any(went_back)
    }

    /// Starts the period of each loss again, since hosts could not mend them.
    pub fn remember_longer(&mut self, now: Instant) {
        self.hosts.values_mut().flat_map(|seen| &mut seen.lost_at).for_each(|lost_at| *lost_at = now);
    }

    /// The losses while the datacenter cannot be read.
    pub fn all_gone(&self) -> BTreeMap<HostId, Loss> {
        self.hosts.keys().map(|id| (id.clone(), Loss::Gone)).collect()
    }

    /// Takes in an answer that reflects `index`, and returns the losses.
    pub fn advance(
        &mut self,
        query: &Query,
        hosts: &Hosts,
        evidence: &BTreeMap<HostId, Evidence>,
        index: u64,
        now: Instant,
    ) -> BTreeMap<HostId, Loss> {
        let (mut losses, mut next) = (BTreeMap::new(), BTreeMap::new());
        let (none, is_wiped) = (Evidence::default(), self.has_gone_back(query, hosts));
        for (id, mut seen) in self.with_newcomers(hosts) {
            if is_wiped && seen.version.is_none() {
                // A newcomer's low indexes are then no sign of age.
                seen.since = 0;
            }
            let host = find(hosts, &id);
            let loss = seen.judge(query, host, evidence.get(&id).unwrap_or(&none));
            if let Some(loss) = loss.filter(|_| seen.lost_at.is_none_or(|at| now < at + self.period)) {
                seen.lost_at.get_or_insert(now);
                if loss == Loss::Gone {
                    // Whatever record it has later is new, even with the low index that follows a wipe.
                    seen.since = 0;
                }
                losses.insert(id.clone(), loss);
                next.insert(id, seen);
            } else if let Some(host) = host {
                let version = Some(Version::of(query, host));
                let since =
                    if version == seen.version && seen.lost_at.is_none() { seen.since } else { index };
                next.insert(id, Seen { version, since, lost_at: None });
            }
        }
        (self.hosts, self.read_at) = (next, index);
        losses
    }

    fn with_newcomers(&self, hosts: &Hosts) -> BTreeMap<HostId, Seen> {
        let mut all = self.hosts.clone();
        for (id, _) in hosts.iter().filter(|(id, _)| !self.hosts.contains_key(id)) {
            all.insert(id.clone(), Seen { version: None, since: self.read_at, lost_at: None });
        }
        all
    }
}

impl Seen {
    /// Whether all that was read of a host is older than the read which did not find it.
    fn predates(&self, host: &Host) -> bool {
        host.changed_at.max(host.written_at) <= self.since
    }

    /// `None` if nothing is lost, or the change is deliberate.
    fn judge(&self, query: &Query, host: Option<&Host>, evidence: &Evidence) -> Option<Loss> {
        let grains_at = evidence.grains.as_ref().map_or(0, |grains| grains.changed_at);
        let has_written = evidence.record.as_ref().map(|live| live.changed_at.max(grains_at) > self.since);
        let Some(version) = &self.version else {
            let is_revived = self.predates(host?) && has_written == Some(false);
            return is_revived.then_some(Loss::Data);
        };
        let missing = version.missing(host);
        if let Some(host) = host.filter(|_| missing.is_empty()) {
            let has_all = version.functions.iter().all(|function| host.value(*function).is_some());
            let is_older = has_all
                && host.written_at < version.written_at.min(self.since)
                && digest(host) != version.digest;
            return is_older.then_some(Loss::Data);
        }
        match has_written {
            _ if evidence.is_evicted => None,
            None => Some(Loss::Gone),
            Some(false) => Some(Loss::Data),
            Some(true) => version.judge_by_record(query, &missing, evidence),
        }
    }
}

impl Version {
    fn of(query: &Query, host: &Host) -> Self {
        let functions = (0..query.want.functions.len()).filter(|at| host.value(*at).is_some()).collect();
        Self { functions, digest: digest(host), written_at: host.written_at, session: host.session }
    }

    /// The positions of the functions that have lost their values. Restricting one is the host's own doing.
    fn missing(&self, host: Option<&Host>) -> Vec<usize> {
        let is_there = |at: usize| host.is_some_and(|host| host.value(at).is_some() || host.restricts(at));
        self.functions.iter().copied().filter(|at| !is_there(*at)).collect()
    }

    fn judge_by_record(&self, query: &Query, missing: &[usize], evidence: &Evidence) -> Option<Loss> {
        let live = evidence.record.as_ref()?;
        let Some(record) = &live.record else { return Some(Loss::Data) };
        if evidence.grains.as_ref().is_some_and(|grains| !grains.match_target) {
            return None;
        }
        if let Some(out) = record.out.as_ref().filter(|_| query.states == States::Up) {
            return (out.state == OutState::Unready).then_some(Loss::Unready);
        }
        let mut names = missing.iter().map(|at| &query.want.functions[*at]);
        names.find_map(|name| {
            if record.publishes(name) {
                return Some(Loss::Data);
            }
            if record.unready_functions.contains(name) {
                return Some(Loss::Unready);
            }
            let is_failing = record.functions.get(name)?.failing_since.is_some();
            // Under one session a host drops a value only when told to. Under a new one it may not have run yet.
            let is_pending = self.session != Some(live.session);
            (is_failing || is_pending).then_some(Loss::Unready)
        })
    }
}

fn find<'a>(hosts: &'a Hosts, id: &HostId) -> Option<&'a Host> {
    hosts.binary_search_by(|(own, _)| own.cmp(id)).ok().map(|at| &hosts[at].1)
}

/// It does not depend on the order in which the values were read.
fn digest(host: &Host) -> u64 {
    host.values().map(|value| FixedState::default().hash_one(value)).fold(0, u64::wrapping_add)
}

#[cfg(test)]
#[path = "history_tests.rs"]
mod tests;
