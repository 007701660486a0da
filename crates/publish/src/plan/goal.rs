//! What each key should hold, as far as the token's rights allow.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::SessionId;
use consul_mine_layout::Column;

use super::{Change, Put, Situation};
use crate::key::{self, Key};
use crate::{Bytes, Content};

pub struct Goal<'a> {
    pub situation: &'a Situation<'a>,
    /// Every key but the record and the manifest.
    pub keys: BTreeMap<Key, Bytes>,
    /// The grains, and each value or marker that the host has, be it served or not.
    pub values: BTreeMap<Column, Bytes>,
    pub keeps_copies: bool,
    /// The copies and hints that can be relied on as they stand. A keeper may sweep any other at any moment.
    pub counted: BTreeSet<Key>,
}

impl<'a> Goal<'a> {
    pub fn new(situation: &'a Situation<'a>) -> Self {
        let Situation { desired, denied, .. } = situation;
        let keeps_copies = !denied.iter().any(Key::is_needed_for_copies);
        let mut goal = Self {
            situation,
            keys: BTreeMap::new(),
            values: BTreeMap::new(),
            keeps_copies,
            counted: BTreeSet::new(),
        };
        goal.add_value(Column::Grains, desired.grains.clone(), desired.out.is_none());
        goal.add_functions();
        goal.add_index();
        goal.add_markers();
        if keeps_copies {
            goal.add_hints();
        }
        goal.counted = goal.find_counted();
        goal
    }

    fn add_value(&mut self, column: Column, value: Bytes, is_live: bool) {
        if is_live {
            self.keys.insert(Key::Live(column.clone()), value.clone());
        }
        if self.keeps_copies {
            self.keys.insert(Key::Copy(column.clone()), value.clone());
        }
        self.values.insert(column, value);
    }

    fn add_functions(&mut self) {
        let Situation { desired, inherited, denied, .. } = self.situation;
        for (name, function) in &desired.functions {
            let (value, may_be_live) = match (&function.content, inherited.get(name)) {
                (Content::Value(value), _) => (value.clone(), true),
                (Content::Restricted, _) => (Bytes::default(), true),
                (Content::Pending, Some(last)) => (last.value.clone(), last.may_be_live),
                (Content::Pending | Content::NoValue, _) => continue,
            };
            // A copy would publish what the token's rules keep out of the mine.
            let column = function.content.column(name);
            if !denied.contains(&Key::Live(column.clone())) {
                let (is_live, marker) =
                    (may_be_live && desired.serves(name), Column::Restricted(name.clone()));
                self.add_value(column, value, is_live);
                if desired.inexact.contains(name) && !denied.contains(&Key::Live(marker.clone())) {
                    self.add_value(marker, Bytes::default(), is_live);
                }
            }
        }
    }

    fn add_index(&mut self) {
        let Situation { desired, denied, .. } = self.situation;
        if desired.index.is_none() || denied.iter().any(|key| matches!(key, Key::Live(Column::Index(_)))) {
            self.add_empty([Key::Live(Column::Unindexed)]);
        } else {
            self.add_empty(desired.index().cloned().map(Key::Live));
        }
    }

    /// Readers can do without these, so a token need not allow them.
    fn add_markers(&mut self) {
        let Situation { desired, returned, denied, .. } = self.situation;
        let settled = desired.settled.then(|| (Column::Settled, Bytes::default()));
        let returned = returned.map(|(marker, _)| (Column::Returned, marker.to_bytes().into()));
        let markers = settled.into_iter().chain(returned).map(|(column, value)| (Key::Live(column), value));
        self.keys.extend(markers.filter(|(key, _)| !denied.contains(key)));
    }

    fn add_hints(&mut self) {
        let Situation { desired, denied, .. } = self.situation;
        let hints: Vec<_> = desired.index().filter_map(Key::hint).collect();
        if desired.index.is_none() || hints.iter().any(|hint| denied.contains(hint)) {
            self.add_empty([Key::Unhinted]);
        } else {
            self.add_empty(hints);
        }
    }

    fn add_empty(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.keys.extend(keys.into_iter().map(|key| (key, Bytes::default())));
    }

    fn find_counted(&self) -> BTreeSet<Key> {
        let Situation { observed, identity, .. } = self.situation;
        let Some(manifest) = key::manifest(observed) else { return BTreeSet::new() };
        let is_rebuilt = manifest.machine != identity.machine;
        let mut named = key::named_by(&manifest);
        named.retain(|key| match (key, observed.get(key)) {
            (_, None) => false,
            (Key::Copy(column), Some(stored)) if is_rebuilt => self.values.get(column) == Some(&stored.value),
            _ => true,
        });
        named
    }

    pub fn holder_of(&self, key: &Key) -> Option<&'a SessionId> {
        match (key, self.situation.returned) {
            (Key::Live(Column::Returned), Some((_, session))) => Some(session),
            _ if key.is_lasting() && self.keeps_copies => self.situation.copies_session,
            _ => Some(self.situation.session),
        }
    }

    /// `None` if the key is right as it stands, or has to stay as it is.
    pub fn change(&self, key: &Key) -> Option<Change> {
        let Situation { observed, denied, .. } = self.situation;
        match self.keys.get(key) {
            Some(value) => self.put(key, value),
            None => {
                (observed.contains_key(key) && !denied.contains(key)).then(|| Change::Delete(key.clone()))
            }
        }
    }

    /// `None` if the key has this value already.
    pub fn put(&self, key: &Key, value: &Bytes) -> Option<Change> {
        let observed = self.situation.observed;
        let put = Put::new(key, value.clone(), self.holder_of(key), observed);
        let is_right = put.is_done(observed) && (!key.is_lasting() || self.counted.contains(key));
        (!is_right).then_some(Change::Put(put))
    }
}
