//! `--strict`: keeps the last complete answer while a function fails. No I/O, and no clock of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use consul_mine_layout::HostId;
use tokio::time::Instant;

use super::gate::Hosts;

pub struct Strict<H> {
    grace: Duration,
    /// The hosts on which a function is failing or pending.
    failing: BTreeSet<HostId>,
    /// Those of them that have had their grace period. One host that fails for good must not delay every change.
    given_up: BTreeSet<HostId>,
    holds_until: Option<Instant>,
    last_passed: Option<Hosts<H>>,
}

impl<H: Clone> Strict<H> {
    pub fn new(grace: Duration) -> Self {
        let (failing, given_up) = Default::default();
        Self { grace, failing, given_up, holds_until: None, last_passed: None }
    }

    /// True if this begins a hold.
    pub fn note_failing(&mut self, failing: BTreeSet<HostId>, now: Instant) -> bool {
        self.given_up.retain(|id| failing.contains(id));
        self.failing = failing;
        let before = self.holds_until;
        self.holds_until = (self.failing != self.given_up).then(|| before.unwrap_or(now + self.grace));
        before.is_none() && self.holds_until.is_some()
    }

    /// The hosts to show. During a hold, the only change is that of a host which has left on purpose.
    pub fn filter(&mut self, hosts: Hosts<H>, is_lost: impl Fn(&HostId) -> bool) -> Option<Hosts<H>> {
        if self.holds_until.is_none() {
            self.last_passed = Some(hosts);
        } else if let Some(last) = &mut self.last_passed {
            last.retain(|id, _| hosts.contains_key(id) || is_lost(id) || self.failing.contains(id));
        }
        self.last_passed.clone()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.holds_until
    }

    pub fn end_hold(&mut self) {
        self.given_up.clone_from(&self.failing);
        self.holds_until = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(30);

    fn ids(letters: &str) -> BTreeSet<HostId> {
        letters.chars().map(|letter| letter.to_string().parse().unwrap()).collect()
    }

    fn shown(strict: &mut Strict<()>, letters: &str, lost: &str) -> Option<String> {
        let hosts = ids(letters).into_iter().map(|id| (id, ())).collect();
        let passed = strict.filter(hosts, |id| ids(lost).contains(id))?;
        Some(passed.keys().map(HostId::as_str).collect())
    }

    #[test]
    fn only_a_deliberate_departure_passes_a_hold() {
        let (mut strict, now) = (Strict::new(GRACE), Instant::now());
        assert_eq!(shown(&mut strict, "abcd", "").unwrap(), "abcd");
        assert!(strict.note_failing(ids("a"), now));
        assert_eq!(shown(&mut strict, "de", "b").unwrap(), "abd");
        assert!(!strict.note_failing(ids(""), now));
        assert_eq!(shown(&mut strict, "ade", "b").unwrap(), "ade");
    }

    #[test]
    fn each_failure_is_held_once_and_later_ones_do_not_prolong_a_hold() {
        let (mut strict, now) = (Strict::new(GRACE), Instant::now());
        assert!(strict.note_failing(ids("a"), now));
        assert!(!strict.note_failing(ids("ab"), now + GRACE / 2));
        assert_eq!((shown(&mut strict, "c", ""), strict.deadline()), (None, Some(now + GRACE)));
        strict.end_hold();
        assert!(!strict.note_failing(ids("b"), now + GRACE));
        assert_eq!(shown(&mut strict, "ac", "").unwrap(), "ac");
        assert!(strict.note_failing(ids("ab"), now + GRACE));
    }
}
