//! What an earlier run published for the functions that have not succeeded in this one. No I/O.

use std::collections::BTreeMap;

use consul_mine_client::Stored;
use consul_mine_layout::{Column, FunctionName, Remember};

use crate::key::{self, Key, Observed};
use crate::lease::OwnSessions;
use crate::{Bytes, Content, Desired, Identity};

/// A value is noted the first time that it is seen, so it outlasts a lost session and a wipe.
#[derive(Default)]
pub struct Inherited(BTreeMap<FunctionName, LastValue>);

#[derive(Clone)]
pub struct LastValue {
    pub value: Bytes,
    /// A value that may be from before a reboot, such as an old address, stays out of default answers.
    pub may_be_live: bool,
}

impl Inherited {
    pub fn get(&self, name: &FunctionName) -> Option<&LastValue> {
        self.0.get(name)
    }

    pub fn update(
        &mut self,
        desired: &Desired,
        observed: &Observed,
        sessions: &OwnSessions,
        identity: &Identity,
    ) {
        let manifest = key::manifest(observed).filter(|manifest| manifest.machine == identity.machine);
        let is_held =
            |stored: &Stored| stored.session.as_ref().is_some_and(|holder| sessions.contains(holder));
        let find = |name: &FunctionName| {
            let column = Column::Data(name.clone());
            if let Some(live) = observed.get(&Key::Live(column.clone())).filter(|live| is_held(live)) {
                return Some(LastValue { value: live.value.clone(), may_be_live: true });
            }
            let counts = manifest.as_ref().is_some_and(|manifest| manifest.names(&column));
            let copy = observed.get(&Key::Copy(column))?;
            let is_kept = counts && (desired.remember != Remember::Never || is_held(copy));
            is_kept.then(|| LastValue { value: copy.value.clone(), may_be_live: is_held(copy) })
        };
        let pending = desired.functions.iter().filter(|(_, function)| function.content == Content::Pending);
        let values = pending.filter_map(|(name, _)| {
            let known = self.get(name).filter(|last| last.may_be_live || desired.remember != Remember::Never);
            Some((name.clone(), known.cloned().or_else(|| find(name))?))
        });
        self.0 = values.collect();
    }
}
