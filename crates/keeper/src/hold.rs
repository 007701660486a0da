//! Tells when a host's absence says more about Consul or the network than about the host. No I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;

use consul_mine_layout::{HostId, State};

use crate::Fleet;

/// How long live hosts get to publish again once Consul is back.
pub(crate) const REFILL_SECONDS: u64 = 30;
/// Hosts that go down within this time of each other count as going down together.
const TOGETHER_SECONDS: u64 = 300;
/// Hosts that stay away for this long are taken to be gone, as after a scale-in.
pub(crate) const LONGEST_OUTAGE_SECONDS: u64 = 24 * 3600;
/// So few hosts down are never an outage, however small the fleet.
const FEW_HOSTS: usize = 2;

/// Why nothing is erased for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The hosts that went down together outnumber the live ones.
    Outage,
    /// Consul or the fleet has only just come back.
    Refilling,
}

/// All times are by the steady clock.
#[derive(Debug, Default)]
pub(crate) struct Holds {
    /// `None` before the first round.
    were_live: Option<BTreeSet<HostId>>,
    /// The hosts that went down lately, and when.
    went_down: BTreeMap<HostId, u64>,
    /// How many hosts were live at each recent round.
    sizes: VecDeque<(u64, usize)>,
    outage: Option<Outage>,
    refilled_at: u64,
    lost_touch: bool,
}

#[derive(Debug)]
struct Outage {
    began: u64,
    size_before: usize,
    /// Those of the hosts that it took which are still down.
    lost: BTreeSet<HostId>,
    /// Every host that has been live during it. New ones count, since they show that hosts can reach Consul.
    seen: BTreeSet<HostId>,
}

impl Holds {
    /// Consul failed or was set back to an earlier state, or the keeper was suspended.
    pub fn lose_touch(&mut self) {
        self.lost_touch = true;
    }

    pub fn observe(&mut self, fleet: &Fleet, now: u64) -> Option<Hold> {
        let began = self.new_outage(fleet, now);
        let outage = self.outage.take().or(began);
        self.outage = outage.and_then(|mut outage| outage.goes_on(fleet, now).then_some(outage));
        if std::mem::take(&mut self.lost_touch) || self.outage.is_some() {
            self.refilled_at = now + REFILL_SECONDS;
        }
        if self.outage.is_some() {
            self.went_down.clear();
            self.sizes.clear();
            return Some(Hold::Outage);
        }
        (now < self.refilled_at).then_some(Hold::Refilling)
    }

    /// Hosts that are replaced one by one are no outage, however many: the fleet has to shrink by over half.
    fn new_outage(&mut self, fleet: &Fleet, now: u64) -> Option<Outage> {
        let is_down = |id: &HostId| fleet.state(id) == Some(State::Down);
        let outage = |size_before, lost| Outage { began: now, size_before, lost, seen: BTreeSet::new() };
        let live = fleet.live.len();
        let is_first = self.were_live.is_none();
        let were_live = self.were_live.get_or_insert_default();
        if !were_live.iter().eq(fleet.live.keys()) {
            let before = std::mem::replace(were_live, fleet.live.keys().cloned().collect());
            self.went_down.extend(before.into_iter().filter(is_down).map(|id| (id, now)));
        }
        self.went_down.retain(|id, since| is_down(id) && now < *since + TOGETHER_SECONDS);
        self.sizes.retain(|(at, _)| now < at + TOGETHER_SECONDS);
        self.sizes.push_back((now, live));
        // A keeper that starts in an outage has seen nobody go. One live host ends its wait.
        if is_first && live == 0 {
            return Some(outage(1, fleet.manifests.keys().filter(|id| is_down(id)).cloned().collect()));
        }
        let most = self.sizes.iter().map(|(_, size)| *size).max()?;
        (most - live > FEW_HOSTS.max(live)).then(|| outage(most, self.went_down.keys().cloned().collect()))
    }
}

impl Outage {
    fn goes_on(&mut self, fleet: &Fleet, now: u64) -> bool {
        self.lost.retain(|id| fleet.state(id) == Some(State::Down));
        self.seen.extend(fleet.live.keys().cloned());
        self.lost.len() > FEW_HOSTS.max(fleet.live.len())
            && 2 * self.seen.len() < self.size_before
            && now < self.began + LONGEST_OUTAGE_SECONDS
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Outage => {
                "most hosts went down together, which looks like an outage. That ends when half as many have \
                 come or come back, when you `forget` them, or after a day"
            }
            Self::Refilling => "live hosts may still be publishing again",
        })
    }
}
