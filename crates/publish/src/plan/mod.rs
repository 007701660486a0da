//! From what Consul holds and what is desired to the writes between them. No I/O.
//!
//! Readers may look between any two writes, and the host may die there, so each write leaves this true:
//! - the record names every live key that the host holds;
//! - the index keys agree with the grains, or `unindexed` is set;
//! - there is live data only where there are live grains;
//! - the manifest holds the record's session, and names only copies that are the host's own, and that exist
//!   unless it says `partial`;
//! - no copy is older than its live key;
//! - the hints cover the copied grains, or `unhinted` is set;
//! - the live grains and values are all as before the plan or all as after it, or else the record says
//!   `partial` and `unindexed` is set;
//! - the copied grains go with the copied values, or the manifest says `partial`.
//!
//! `goal` says what each key should hold, `steps` puts the changes in a safe order, and `pack` cuts them into
//! transactions. Each transaction carries the record and the manifest that `summary` gives for its outcome.

mod change;
mod goal;
mod leave;
mod pack;
mod partial;
mod steps;
mod summary;

use std::collections::BTreeSet;

pub use change::{Change, Put, Write};
use consul_mine_client::SessionId;
use consul_mine_layout::refill::Return;
use goal::Goal;
pub use leave::{erase, fence, stop};
use pack::Packer;
use partial::Unfinished;

use crate::inherit::Inherited;
use crate::key::{Key, Observed};
use crate::{Desired, Identity};

/// All that a plan depends on.
pub struct Situation<'a> {
    pub identity: &'a Identity,
    pub session: &'a SessionId,
    /// The holder of the manifest, the copies and the hints.
    pub copies_session: Option<&'a SessionId>,
    /// What `returned` is to say, and its holder.
    pub returned: Option<(Return, &'a SessionId)>,
    pub desired: &'a Desired,
    pub inherited: &'a Inherited,
    pub observed: &'a Observed,
    /// Keys that the token may not touch.
    pub denied: &'a BTreeSet<Key>,
    /// False if the plan is bound to fail before its end, so that readers had better not wait for that.
    pub can_be_whole: bool,
    /// Seconds since 1970.
    pub now: u64,
}

/// Empty if Consul holds what is desired.
pub fn writes(situation: &Situation) -> Vec<Write> {
    let goal = Goal::new(situation);
    let plan = |unfinished: Unfinished| {
        let packer = Packer::new(&goal, unfinished);
        let steps = steps::in_order(&goal, |changes| packer.fits(changes));
        packer.pack(if unfinished.live.is_some() { steps::unindexed_throughout(&goal, steps) } else { steps })
    };
    let plain = plan(Unfinished::default());
    match Unfinished::during(&plain, situation) {
        unfinished if unfinished == Unfinished::default() || !situation.can_be_whole => plain,
        unfinished => plan(unfinished),
    }
}

impl Situation<'_> {
    /// Whether the session may hold keys that the token may not touch. Only its end removes them.
    pub fn is_stuck(&self) -> bool {
        self.denied.iter().any(|key| self.may_hold(key))
    }

    /// A live key that the token may not read has no known holder, so the record's holder counts.
    fn may_hold(&self, key: &Key) -> bool {
        let holds =
            |key| self.observed.get(key).is_some_and(|stored| stored.session.as_ref() == Some(self.session));
        match key {
            Key::Live(_) => self.observed.contains_key(key) && holds(&Key::Record),
            _ => holds(key),
        }
    }
}
