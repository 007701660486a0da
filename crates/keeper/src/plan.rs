//! What a keeper has to do about a census. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use consul_mine_layout::{HostId, Sighting, State};

use crate::Census;
use crate::census::ManifestKind;
use crate::outage::REFILL_SECONDS;

/// The sightings to write, and with `None` the void ones to remove.
///
/// A stopped host is sighted too. Its age then counts by a keeper's clock, whatever its own says.
pub(crate) fn notes(census: &Census, now: u64) -> BTreeMap<&HostId, Option<Sighting>> {
    let void = census.sightings.keys().filter(|id| census.away_since(id).is_none());
    let mut notes: BTreeMap<_, _> = void.map(|id| (id, None)).collect();
    for (id, manifest) in &census.manifests {
        if matches!(census.state(id), Some(State::Down | State::Stopped)) && census.away_since(id).is_none() {
            notes.insert(id, Some(Sighting { manifest_index: manifest.index, since: now }));
        }
    }
    notes
}

/// Why a manifest and its copies should go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Its host has been away for longer than `forget_after`. `keep` may still spare it.
    Overdue,
    /// Its host is evicted, or lives on without it.
    LeftOver,
}

/// The manifests that no live host looks after.
///
/// A restored snapshot brings back old sightings of hosts that are alive. So a keeper erases only what it
/// has watched for a while itself.
#[derive(Debug, Default)]
pub(crate) struct Watchlist(BTreeMap<HostId, Watched>);

#[derive(Debug)]
struct Watched {
    manifest_index: u64,
    since: u64,
    is_kept: bool,
}

impl Watchlist {
    pub fn update(&mut self, census: &Census, now: u64) {
        let mut before = std::mem::take(&mut self.0);
        for (id, manifest) in &census.manifests {
            let is_unattended = !census.live.contains_key(id) || census.is_outdated(id);
            if is_unattended && matches!(manifest.kind, ManifestKind::Lasting { .. }) {
                let old = before.remove(id).filter(|old| old.manifest_index == manifest.index);
                let new = Watched { manifest_index: manifest.index, since: now, is_kept: false };
                self.0.insert(id.clone(), old.unwrap_or(new));
            }
        }
    }

    /// Spares a host until it has been back.
    pub fn keep(&mut self, id: &HostId) {
        if let Some(watched) = self.0.get_mut(id) {
            watched.is_kept = true;
        }
    }

    pub fn due(&self, census: &Census, forget_after: Option<Duration>, now: u64) -> Vec<(HostId, Cause)> {
        // Times are in whole seconds, so only a greater difference proves that a limit has passed.
        let is_past = |since: u64, limit: Duration| Duration::from_secs(now.saturating_sub(since)) > limit;
        let refill = Duration::from_secs(REFILL_SECONDS);
        let cause = |id: &HostId, watched: &Watched| {
            if census.evictions.contains_key(id) || census.is_outdated(id) {
                return is_past(watched.since, refill).then_some(Cause::LeftOver);
            }
            let limit = forget_after?;
            let is_overdue =
                is_past(census.away_since(id)?, limit) && is_past(watched.since, limit.min(refill));
            (is_overdue && !watched.is_kept).then_some(Cause::Overdue)
        };
        self.0.iter().filter_map(|(id, watched)| Some((id.clone(), cause(id, watched)?))).collect()
    }
}
