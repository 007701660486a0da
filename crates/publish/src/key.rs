//! A host's keys by what they are for, and what Consul was seen to hold in them.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::{SessionId, Stored};
use consul_mine_layout::{Column, FunctionName, HostRecord, Lasting, Manifest, index};

use crate::{Desired, Identity};

/// Keys are read and written in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Record,
    Manifest,
    /// The host writes it only to put it back after a restore.
    Eviction,
    Copy(Column),
    Live(Column),
    Hint(String),
    Unhinted,
}

/// A host's keys, as last read or written.
pub type Observed = BTreeMap<Key, Stored>;

impl Key {
    pub fn path(&self, Identity { prefix, id, .. }: &Identity) -> String {
        let lasting = match self {
            Self::Record => return prefix.key(&Column::Hosts, id),
            Self::Live(column) => return prefix.key(column, id),
            Self::Manifest => Lasting::Manifest,
            Self::Eviction => Lasting::Eviction,
            Self::Copy(column) => Lasting::Copy(column.clone()),
            Self::Hint(fact) => Lasting::Hint(fact.clone()),
            Self::Unhinted => Lasting::Unhinted,
        };
        prefix.lasting_key(&lasting, id)
    }

    /// The hint that repeats an index key.
    pub fn hint(column: &Column) -> Option<Self> {
        index::hint(column).map(|fact| Self::Hint(fact.to_owned()))
    }

    /// The function whose value or marker this key holds.
    pub fn function(&self) -> Option<&FunctionName> {
        let (Self::Live(column) | Self::Copy(column)) = self else { return None };
        match column {
            Column::Data(name) | Column::Restricted(name) => Some(name),
            _ => None,
        }
    }

    /// Whether the host writes this key and it can outlive the session.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Manifest | Self::Copy(_) | Self::Hint(_) | Self::Unhinted)
    }

    /// Whether a host that may not write this key cannot be published at all.
    pub fn is_essential(&self) -> bool {
        matches!(self, Self::Record | Self::Live(Column::Grains | Column::Unindexed))
    }

    /// Whether a host that may not write this key can keep no copies.
    pub fn is_needed_for_copies(&self) -> bool {
        matches!(self, Self::Manifest | Self::Copy(_) | Self::Unhinted)
    }
}

/// Every key that a host may have a use for.
pub fn in_use(desired: &Desired) -> BTreeSet<Key> {
    let functions = desired.functions.iter().map(|(name, function)| function.content.column(name));
    let markers = desired.inexact.iter().cloned().map(Column::Restricted);
    let values: Vec<_> = functions.chain(markers).chain([Column::Grains]).collect();
    let mut keys = BTreeSet::from([Key::Record, Key::Manifest, Key::Unhinted]);
    keys.extend([Column::Unindexed, Column::Settled, Column::Returned].map(Key::Live));
    keys.extend(values.iter().chain(desired.index()).cloned().map(Key::Live));
    keys.extend(values.into_iter().map(Key::Copy));
    keys.extend(desired.index().filter_map(Key::hint));
    keys
}

pub fn record(observed: &Observed) -> Option<HostRecord> {
    HostRecord::parse(&observed.get(&Key::Record)?.value).ok()
}

pub fn manifest(observed: &Observed) -> Option<Manifest> {
    Manifest::parse(&observed.get(&Key::Manifest)?.value).ok()
}

/// The copies and hints that a manifest names. `unhinted` belongs to any manifest.
pub fn named_by(manifest: &Manifest) -> BTreeSet<Key> {
    let copies = manifest.copies.iter().filter_map(|text| Column::parse(text)).map(Key::Copy);
    copies.chain(manifest.hints.iter().cloned().map(Key::Hint)).chain([Key::Unhinted]).collect()
}

/// The session that holds the host's id.
pub fn holder(observed: &Observed) -> Option<&SessionId> {
    [Key::Record, Key::Live(Column::Grains)].iter().find_map(|key| observed.get(key)?.session.as_ref())
}
