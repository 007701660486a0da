//! Where a host stands in its life cycle, by its keys.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Serialize, Serializer};

use crate::{DownNote, Eviction, FunctionHealth, FunctionName, HostRecord, Manifest, OutState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    Up,
    Drained,
    Unready,
    Stopped,
    Down,
    Evicted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Presence {
    pub state: State,
    /// Seconds since 1970, if anybody saw the state begin.
    pub since: Option<u64>,
    pub reason: Option<String>,
    /// The version of the agent.
    pub agent: Option<String>,
    /// The functions that fail, or that the token may not write.
    pub failing: Vec<FunctionName>,
}

impl State {
    pub const ALL: [Self; 6] =
        [Self::Up, Self::Drained, Self::Unready, Self::Stopped, Self::Down, Self::Evicted];
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Up => "up",
            Self::Drained => "drained",
            Self::Unready => "unready",
            Self::Stopped => "stopped",
            Self::Down => "down",
            Self::Evicted => "evicted",
        })
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl Presence {
    /// A host that has an eviction, whatever else it has.
    pub fn evicted(eviction: Eviction) -> Self {
        Self { state: State::Evicted, since: eviction.since, reason: None, agent: None, failing: Vec::new() }
    }

    /// A host that has a record.
    pub fn live(record: &HostRecord) -> Self {
        let (state, since, reason) = match &record.out {
            Some(out) if out.state == OutState::Drained => {
                (State::Drained, Some(out.since), out.reason.clone())
            }
            Some(out) => (State::Unready, Some(out.since), out.reason.clone()),
            None if record.unready_functions.is_empty() => (State::Up, record.up_since, None),
            None => {
                let names: Vec<_> = record.unready_functions.iter().map(FunctionName::as_str).collect();
                (State::Up, record.up_since, Some(format!("not ready, so it withholds {}", names.join(", "))))
            }
        };
        Self { state, since, reason, agent: Some(record.agent.clone()), failing: failing(&record.functions) }
    }

    /// A host that has a manifest, last written at `manifest_index`, and no record.
    pub fn remembered(manifest: &Manifest, manifest_index: u64, note: Option<DownNote>) -> Self {
        let seen_down = note.filter(|note| note.manifest_index == manifest_index);
        let (state, since) = match manifest.stopped {
            Some(since) => (State::Stopped, Some(since)),
            None => (State::Down, seen_down.map(|note| note.since)),
        };
        let agent = Some(manifest.agent.clone());
        Self { state, since, reason: None, agent, failing: failing(&manifest.functions) }
    }
}

fn failing(functions: &BTreeMap<FunctionName, FunctionHealth>) -> Vec<FunctionName> {
    let failing = functions.iter().filter(|(_, health)| health.failing_since.is_some());
    failing.map(|(name, _)| name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_from_before_the_last_return_gives_no_time() {
        let note = Some(DownNote { manifest_index: 7, since: 100, ..DownNote::default() });
        let since = |index| Presence::remembered(&Manifest::default(), index, note).since;
        assert_eq!((since(7), since(8)), (Some(100), None));
    }
}
