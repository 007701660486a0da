//! Notices when a host's state changes. No I/O.

use std::collections::BTreeMap;

use consul_mine_layout::{HostId, State};

use crate::{Fleet, Now};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateChange {
    pub id: HostId,
    /// `None` if Consul no longer knows the host.
    pub state: Option<State>,
    /// `None` for a new host, and for one that went away while no keeper ran.
    pub previous: Option<State>,
    /// Seconds since 1970.
    pub since: u64,
    /// The seconds that `previous` lasted, if anybody saw it begin.
    pub lasted: Option<u64>,
    pub reason: Option<String>,
}

/// The state that each host was last reported in.
#[derive(Debug, Default)]
pub(crate) struct States {
    hosts: BTreeMap<HostId, Reported>,
    has_looked: bool,
}

#[derive(Debug)]
struct Reported {
    state: State,
    /// By the steady clock.
    at: u64,
    /// How long the state had lasted by then.
    age: Option<u64>,
}

/// The hosts that seem to be in another state.
pub(crate) type Differences = BTreeMap<HostId, Option<State>>;

impl States {
    pub fn differences(&self, fleet: &Fleet) -> Differences {
        let mut ids = fleet.ids();
        ids.extend(self.hosts.keys());
        let states = ids.into_iter().map(|id| (id, fleet.state(id)));
        let changed = states.filter(|(id, state)| self.hosts.get(*id).map(|old| old.state) != *state);
        changed.map(|(id, state)| (id.clone(), state)).collect()
    }

    /// Reports the differences that a later reading still shows. One reading is not one moment: in it, a host
    /// that is being stopped or evicted can look down.
    pub fn confirm(&mut self, differences: Differences, later: &Fleet, now: Now) -> Vec<StateChange> {
        let is_first = !std::mem::replace(&mut self.has_looked, true);
        let mut changes = Vec::new();
        for (id, state) in differences.into_iter().filter(|(id, state)| later.state(id) == *state) {
            let began = later.state_and_since(&id).and_then(|(_, since)| since);
            let age = if is_first { began.and_then(|began| now.unix.checked_sub(began)) } else { Some(0) };
            let old = match state {
                Some(state) => self.hosts.insert(id.clone(), Reported { state, at: now.steady, age }),
                None => self.hosts.remove(&id),
            };
            if is_first && !(later.is_away(&id) && later.note(&id).is_none()) {
                continue;
            }
            changes.push(StateChange {
                state,
                previous: old.as_ref().map(|old| old.state),
                since: began.unwrap_or(now.unix),
                lasted: old.and_then(|old| Some(old.age? + (now.steady - old.at))),
                reason: later.live.get(&id).and_then(|live| live.presence.reason.clone()),
                id,
            });
        }
        changes
    }
}
