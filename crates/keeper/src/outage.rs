//! Tells when a host's absence says more about Consul or the network than about the host. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use consul_mine_layout::{HostId, State};

use crate::Census;

/// How long live hosts get to publish again once Consul is back.
pub(crate) const REFILL_SECONDS: u64 = 30;
/// Hosts that go down within this time of each other count as going down together.
const TOGETHER_SECONDS: u64 = 300;
/// After a longer gap between two rounds, the keeper was suspended or its clock was set.
const LONGEST_GAP_SECONDS: u64 = 120;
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

#[derive(Debug, Default)]
pub(crate) struct OutageWatch {
    last_round: Option<u64>,
    were_live: BTreeSet<HostId>,
    /// When each host went down, for those that did so lately or in an outage that still lasts.
    went_down: BTreeMap<HostId, u64>,
    refilled_at: u64,
    lost_touch: bool,
}

impl OutageWatch {
    /// Consul failed, or was set back to an earlier state.
    pub fn lose_touch(&mut self) {
        self.lost_touch = true;
    }

    pub fn observe(&mut self, census: &Census, now: u64) -> Option<Hold> {
        let is_late =
            self.last_round.replace(now).is_some_and(|last| now.abs_diff(last) > LONGEST_GAP_SECONDS);
        let is_outage = self.is_outage(census, now);
        if std::mem::take(&mut self.lost_touch) || is_late || is_outage {
            self.refilled_at = now + REFILL_SECONDS;
        }
        if is_outage {
            return Some(Hold::Outage);
        }
        self.went_down.retain(|_, since| now < *since + TOGETHER_SECONDS);
        (now < self.refilled_at).then_some(Hold::Refilling)
    }

    fn is_outage(&mut self, census: &Census, now: u64) -> bool {
        let is_down = |id: &HostId| census.state(id) == Some(State::Down);
        if !self.were_live.iter().eq(census.live.keys()) {
            let were_live = std::mem::replace(&mut self.were_live, census.live.keys().cloned().collect());
            self.went_down.extend(were_live.into_iter().filter(is_down).map(|id| (id, now)));
        }
        self.went_down.retain(|id, _| is_down(id));
        // A keeper that starts in an outage has seen nobody go.
        let down = match census.live.len() {
            0 => census.manifests.keys().filter(|id| is_down(id)).count(),
            _ => self.went_down.len(),
        };
        down > FEW_HOSTS.max(census.live.len())
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Outage => "most hosts went down together, which looks like an outage",
            Self::Refilling => "live hosts may still be publishing again",
        })
    }
}
