//! What a read brings back of one host.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::sync::Arc;

use consul_mine_client::Entry;
use consul_mine_layout::{FunctionHealth, FunctionName, HostRecord, Manifest, Presence, State};
use consul_mine_target::Grains;
use foldhash::quality::FixedState;
use serde_json::Value;

use super::json::Json;

/// A function is named here by its position among the wanted ones.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub(crate) values: Vec<(usize, Json)>,
    pub(crate) notes: Option<Box<Notes>>,
    /// The index at which the latest of the values was written.
    pub written_at: u64,
    pub grains: Option<Json>,
    /// `None` unless it is wanted and can be read.
    pub record: Option<Box<HostRecord>>,
    /// `None` unless records are wanted and the host's can be read.
    pub details: Option<Box<Details>>,
    /// `None` for a host that is stopped or down.
    pub session: Option<Session>,
    /// The highest index among the keys that were read of the host.
    pub changed_at: u64,
    /// `None` for the local one.
    pub datacenter: Option<Arc<String>>,
}

/// What few hosts of an answer have.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Notes {
    pub restricted: Vec<usize>,
    pub unsettled: Vec<usize>,
    pub away: Vec<(usize, Away)>,
    pub is_undecided: bool,
}

/// Why a query of the hosts that are up would not get a function from a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Away {
    State(State),
    /// The host is up, and the function has not run since its reboot.
    Pending,
}

/// What a host's record, its manifest and its marks say of it.
#[derive(Clone, Debug)]
pub struct Details {
    pub presence: Presence,
    /// Whether the host has copies that stay until it is forgotten. Always false in a query of hosts that are up.
    pub remembers: bool,
    /// Whether the index does not cover the host. Always false in a query of hosts that are up.
    pub unindexed: bool,
    /// `None` in a query of hosts that are up.
    pub manifest: Option<Manifest>,
}

/// Tells one session from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Session(NonZeroU64);

impl Session {
    pub fn new(id: &str) -> Self {
        Self(NonZeroU64::MIN | FixedState::default().hash_one(id))
    }

    pub fn of(entry: &Entry) -> Option<Self> {
        entry.session.filter(|id| !id.is_empty()).map(Self::new)
    }
}

impl Host {
    pub fn value(&self, function: usize) -> Option<&Json> {
        self.values.iter().find(|(own, _)| *own == function).map(|(_, value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = &Json> {
        self.values.iter().map(|(_, value)| value)
    }

    pub fn set_value(&mut self, function: usize, value: Json) {
        match self.values.iter_mut().find(|(own, _)| *own == function) {
            Some((_, own)) => *own = value,
            None => self.values.push((function, value)),
        }
    }

    /// Replaces each value with what `change` makes of it, and drops those for which it gives `None`.
    pub fn change_values(&mut self, mut change: impl FnMut(usize, &Json) -> Option<Json>) {
        self.values = self.values.iter().filter_map(|(at, value)| Some((*at, change(*at, value)?))).collect();
    }

    /// The health of each function, from the record or else from the manifest.
    pub fn functions(&self) -> Option<&BTreeMap<FunctionName, FunctionHealth>> {
        self.record.as_ref().map(|record| &record.functions).or(self.manifest().map(|own| &own.functions))
    }

    /// The paths of the grains that the host keeps out of Consul, from the record or else from the manifest.
    pub fn withheld_grains(&self) -> &[String] {
        let recorded = self.record.as_ref().map(|record| &record.withheld_grains);
        recorded.or(self.manifest().map(|own| &own.withheld_grains)).map_or(&[], Vec::as_slice)
    }

    /// Those of them that are merely not listed in `public_grains`.
    pub fn private_grains(&self) -> &[String] {
        let recorded = self.record.as_ref().map(|record| &record.private_grains);
        recorded.or(self.manifest().map(|own| &own.private_grains)).map_or(&[], Vec::as_slice)
    }

    /// That of the host's default route, from the record or else from the manifest.
    pub fn address(&self) -> Option<&str> {
        let recorded = self.record.as_ref().map(|record| &record.address);
        recorded.or(self.manifest().map(|own| &own.address))?.as_deref()
    }

    /// `None` unless grains were wanted and the host's can be read.
    pub fn parse_grains(&self) -> Option<Grains> {
        match self.grains.as_ref()?.parse() {
            Value::Object(grains) => Some(grains),
            _ => None,
        }
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.details.as_ref()?.manifest.as_ref()
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_empty()
    }

    pub fn restricts(&self, function: usize) -> bool {
        self.notes.as_ref().is_some_and(|notes| notes.restricted.contains(&function))
    }

    /// Whether only Salt's mine can tell if the host has a value. Known only in a query for Salt.
    pub fn is_unsettled(&self, function: usize) -> bool {
        self.notes.as_ref().is_some_and(|notes| notes.unsettled.contains(&function))
    }

    /// Whether the host has a value, here or perhaps with the Salt master.
    pub fn may_have(&self, function: usize) -> bool {
        self.value(function).is_some() || self.restricts(function) || self.is_unsettled(function)
    }

    /// Known only in a query for Salt.
    pub fn away(&self, function: usize) -> Option<Away> {
        self.notes.as_ref()?.away.iter().find(|(own, _)| *own == function).map(|(_, away)| *away)
    }

    /// Whether only the Salt master can tell that the host matches. Only a query for Salt finds such a host.
    pub fn is_undecided(&self) -> bool {
        self.notes.as_ref().is_some_and(|notes| notes.is_undecided)
    }

    /// Whether two reads found the same keys of the host.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.session, self.changed_at, &self.values, &self.notes)
            == (other.session, other.changed_at, &other.values, &other.notes)
    }

    /// Adds the values of other functions, which were read apart.
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        self.values.append(&mut other.values);
        self.values.sort_by_key(|(function, _)| *function);
        self.values.dedup_by_key(|(function, _)| *function);
        if let Some(mut other) = other.notes.take() {
            let notes = self.notes.get_or_insert_default();
            notes.restricted.append(&mut other.restricted);
            notes.unsettled.append(&mut other.unsettled);
            notes.away.append(&mut other.away);
            notes.is_undecided |= other.is_undecided;
        }
        self.written_at = self.written_at.max(other.written_at);
        self.changed_at = self.changed_at.max(other.changed_at);
    }
}
