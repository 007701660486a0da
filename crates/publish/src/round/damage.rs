//! What has happened to a host's keys between two looks, and how long readers are told of it. No I/O.

use std::time::Duration;

use consul_mine_client::{SessionId, Stored};
use consul_mine_layout::FORMAT;
use consul_mine_layout::refill::{Cause, Return};
use tokio::time::Instant;

use crate::key::{self, Key, Observed};
use crate::lease::OwnSessions;

/// No host holds up queries for longer, even if it keeps flapping or cannot finish its writes.
const LONGEST_MARKED: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// The record is gone, or keys are back in an earlier state.
    Lost(Return),
    /// Another agent has written the record under our session: one of the two machines is a clone.
    Clone,
    /// A key has a value that another agent may have written.
    Overwritten,
    /// A key was changed, released or deleted.
    Other,
}

/// `known` is what the host last read or wrote.
pub fn find(known: &Observed, found: &Observed, sessions: &OwnSessions) -> Option<Damage> {
    let is_ours = |stored: &Stored| stored.session.as_ref().is_some_and(|holder| sessions.contains(holder));
    let old_record = known.get(&Key::Record).filter(|record| is_ours(record))?;
    // Copies on the Consul client's node go when that leaves, which is no wipe.
    let remembered = known.get(&Key::Manifest).is_some_and(|manifest| {
        manifest.session.is_none() || (!is_ours(manifest) && sessions.node.is_some())
    });
    let lost = |cause| Some(Damage::Lost(Return { cause, remembered }));
    let Some(record) = found.get(&Key::Record) else {
        return lost(if remembered && !found.contains_key(&Key::Manifest) {
            Cause::Wiped
        } else {
            Cause::Expired
        });
    };
    let pairs = || known.iter().filter_map(|(key, old)| Some((old, found.get(key)?)));
    // A key that the token may not read has the index 0.
    if pairs().any(|(old, new)| (1..old.index).contains(&new.index)) {
        return lost(Cause::Restored);
    }
    let fence = |observed| key::record(observed).map(|record| record.fence);
    if record.session == old_record.session
        && fence(found).zip(fence(known)).is_some_and(|(new, old)| new != old)
    {
        return Some(Damage::Clone);
    }
    if pairs().any(|(old, new)| new.value != old.value && new.session == old.session && new.flags == FORMAT) {
        return Some(Damage::Overwritten);
    }
    let is_same = |old: &Stored, new: &Stored| new.value == old.value && new.session == old.session;
    let is_intact = known.iter().all(|(key, old)| found.get(key).is_some_and(|new| is_same(old, new)));
    (!is_intact).then_some(Damage::Other)
}

/// A loss that the host is making good, or has just made good.
pub struct Recovery {
    marker: Return,
    /// Holds the key where the host's own session would keep it too long, should the agent die.
    pub session: Option<SessionId>,
    /// When Consul was first seen to have the marker. In a large fleet, a host can queue for minutes before that.
    marked_at: Option<Instant>,
    back_at: Option<Instant>,
}

impl Recovery {
    /// A loss during a recovery prolongs it.
    pub fn after(marker: Return, under_way: Option<Self>) -> Self {
        let (cause, marked_at) =
            under_way.map_or((marker.cause, None), |old| (old.marker.cause, old.marked_at));
        let marker = Return { cause: cause.max(marker.cause), ..marker };
        Self { marker, session: None, marked_at, back_at: None }
    }

    pub fn note_marked(&mut self) {
        self.marked_at.get_or_insert_with(Instant::now);
    }

    pub fn note_published(&mut self) {
        self.note_marked();
        self.back_at.get_or_insert_with(Instant::now);
    }

    /// What `returned` is to say.
    pub fn marker(&self) -> Option<Return> {
        self.marked_at.is_none_or(|at| at.elapsed() < LONGEST_MARKED).then_some(self.marker)
    }

    /// Whether the host has been back for as long as that is shown.
    pub fn is_over(&self, shown_for: Duration) -> bool {
        self.back_at.is_some_and(|back_at| back_at.elapsed() >= shown_for)
    }

    /// When one of those two changes next.
    pub fn next_change(&self, shown_for: Duration) -> Option<Instant> {
        let limit = self.marker().and(self.marked_at).map(|at| at + LONGEST_MARKED);
        limit.into_iter().chain(self.back_at.map(|back_at| back_at + shown_for)).min()
    }
}
