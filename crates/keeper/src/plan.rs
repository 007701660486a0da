//! Which hosts are to be noted, and which forgotten. No I/O.
//!
//! A host is forgotten once keepers have watched it stay away for long enough. That time is measured on a steady
//! clock, and saved in the host's note now and then. No date decides anything, so no wrong clock erases early.

use std::collections::BTreeMap;
use std::time::Duration;

use consul_mine_layout::{DownNote, HostId};

use crate::Fleet;
use crate::fleet::{ManifestKind, is_past_due};
use crate::hold::REFILL_SECONDS;

/// The watched time is saved after this share of `forget_after`, which is what a keeper's restart can lose.
const SAVES_UNTIL_DUE: u64 = 20;
const SECONDS_BETWEEN_SAVES: (u64, u64) = (60, 3600);
/// After an error, a host's erasure is tried again this much later.
const RETRY_SECONDS: u64 = 60;

/// One moment, in whole seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Since 1970. It is only shown to people.
    pub unix: u64,
    /// By a clock that nobody sets.
    pub steady: u64,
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
#[derive(Debug)]
pub(crate) struct Plan {
    forget_after: Option<Duration>,
    hosts: BTreeMap<HostId, Watched>,
}

/// Times are by the steady clock.
#[derive(Debug, Default)]
struct Watched {
    manifest_index: u64,
    /// When this keeper began to watch.
    since: u64,
    /// How many seconds keepers had watched before that, by the host's note. `None` while it has none.
    earlier: Option<u64>,
    is_kept: bool,
    failed_at: Option<u64>,
}

impl Watched {
    /// How long all keepers together have watched.
    fn seconds(&self, now: Now) -> u64 {
        self.earlier.map_or(0, |earlier| earlier.saturating_add(now.steady - self.since))
    }
}

impl Plan {
    pub fn new(forget_after: Option<Duration>) -> Self {
        Self { forget_after, hosts: BTreeMap::new() }
    }

    pub fn update(&mut self, fleet: &Fleet, now: Now) {
        let mut before = std::mem::take(&mut self.hosts);
        for (id, manifest) in &fleet.manifests {
            let is_unattended = !fleet.live.contains_key(id) || fleet.is_outdated(id);
            if !is_unattended || !matches!(manifest.kind, ManifestKind::Lasting { .. }) {
                continue;
            }
            let old = before.remove(id).filter(|old| old.manifest_index == manifest.index);
            let mut host = old.unwrap_or(Watched {
                manifest_index: manifest.index,
                since: now.steady,
                ..Watched::default()
            });
            // Keepers that run side by side watch the same seconds, so their counts are not added up.
            host.earlier = fleet.note(id).map(|note| {
                note.watched.saturating_sub(now.steady - host.since).max(host.earlier.unwrap_or(0))
            });
            self.hosts.insert(id.clone(), host);
        }
    }

    /// Spares a host until it has been back.
    pub fn keep(&mut self, id: &HostId) {
        if let Some(host) = self.hosts.get_mut(id) {
            host.is_kept = true;
        }
    }

    /// Returns whether it is the host's first failure.
    pub fn fail(&mut self, id: &HostId, now: Now) -> bool {
        self.hosts.get_mut(id).is_some_and(|host| host.failed_at.replace(now.steady).is_none())
    }

    /// The notes to write, and with `None` the void ones to remove.
    pub fn notes<'a>(
        &'a self,
        fleet: &'a Fleet,
        is_outage: bool,
        now: Now,
    ) -> BTreeMap<&'a HostId, Option<DownNote>> {
        let void = fleet.notes.keys().filter(|id| fleet.note(id).is_none());
        let mut notes: BTreeMap<_, _> = void.map(|id| (id, None)).collect();
        let (shortest, longest) = SECONDS_BETWEEN_SAVES;
        let pause = self
            .forget_after
            .map_or(longest, |limit| (limit.as_secs() / SAVES_UNTIL_DUE).clamp(shortest, longest));
        for (id, host) in self.hosts.iter().filter(|(id, _)| fleet.is_away(id)) {
            let (old, watched) = (fleet.note(id), host.seconds(now));
            let limit = self.forget_after.filter(|_| !host.is_kept);
            let new = DownNote {
                manifest_index: host.manifest_index,
                since: old.map_or(now.unix, |old| old.since),
                watched,
                due: limit.map(|limit| (now.unix + limit.as_secs()).saturating_sub(watched)),
                stuck: self.is_overdue(host, now) && (is_outage || host.failed_at.is_some()),
            };
            let is_needed = old.is_none_or(|old| {
                watched.saturating_sub(old.watched) >= pause
                    || (new.stuck && !old.stuck)
                    || (host.is_kept && old.due.is_some())
                    || (is_past_due(&old, now.unix) && !is_past_due(&new, now.unix))
            });
            if is_needed {
                notes.insert(id, Some(new));
            }
        }
        notes
    }

    pub fn due(&self, fleet: &Fleet, now: Now) -> Vec<(HostId, Cause)> {
        let cause = |id: &HostId, host: &Watched| {
            if host.failed_at.is_some_and(|at| now.steady < at + RETRY_SECONDS) {
                None
            } else if fleet.evictions.contains_key(id) || fleet.is_outdated(id) {
                (now.steady - host.since > REFILL_SECONDS).then_some(Cause::LeftOver)
            } else {
                self.is_overdue(host, now).then_some(Cause::Overdue)
            }
        };
        self.hosts.iter().filter_map(|(id, host)| Some((id.clone(), cause(id, host)?))).collect()
    }

    /// A restored snapshot brings back old notes of hosts that are alive. So a keeper erases only what it has
    /// watched for a while itself.
    fn is_overdue(&self, host: &Watched, now: Now) -> bool {
        // Times are in whole seconds, so only a greater difference proves that a limit has passed.
        let is_past = |seconds, limit| Duration::from_secs(seconds) > limit;
        self.forget_after.is_some_and(|limit| {
            let own_share = limit.min(Duration::from_secs(REFILL_SECONDS));
            !host.is_kept && is_past(host.seconds(now), limit) && is_past(now.steady - host.since, own_share)
        })
    }
}
