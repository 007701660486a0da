//! From what Consul holds and what is desired to the writes between them. No I/O.
//!
//! Readers may look between any two writes, so each one leaves this true:
//! - the record names every key that the host holds;
//! - the index keys agree with the grains, or `unindexed` is set;
//! - there is data only where there are grains.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::{MAX_TXN_BYTES, MAX_TXN_OPS, Op, SessionId};
use consul_mine_layout::{Column, FORMAT, HostRecord};

use super::{Bytes, Content, Desired, Identity, Stored};

/// A host's keys, as last read or written.
pub type Observed = BTreeMap<Column, Stored>;

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// With `evict`, another session holds the key, so it is deleted first.
    Put {
        column: Column,
        value: Bytes,
        evict: bool,
    },
    Delete(Column),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Changes that apply together, and only if the record is as last seen.
    Transaction(Vec<Change>),
    /// A value too large for a transaction.
    Alone(Column, Bytes),
}

pub struct Planner<'a> {
    pub identity: &'a Identity,
    pub session: &'a SessionId,
    pub observed: &'a Observed,
    /// Keys that the token may not touch.
    pub denied: &'a BTreeSet<Column>,
    /// What an earlier run published for the functions that are still pending.
    pub inherited: &'a BTreeMap<Column, Bytes>,
}

pub fn record(observed: &Observed) -> Option<HostRecord> {
    HostRecord::parse(&observed.get(&Column::Hosts)?.value).ok()
}

impl Planner<'_> {
    pub fn plan(&self, desired: &Desired) -> Vec<Write> {
        let wanted = self.wanted(desired);
        let held = || self.observed.keys().filter(|column| **column != Column::Hosts);
        let deletes = held().filter(|column| !wanted.contains_key(column) && !self.denied.contains(column));
        let puts = wanted.iter().filter_map(|(column, value)| self.put(column, value));
        let (mut matching, mut data): (Vec<_>, Vec<_>) = deletes
            .cloned()
            .map(Change::Delete)
            .chain(puts)
            .partition(|change| change.column().is_for_matching());

        let last_record = self.record_of(desired, wanted.keys().chain(self.stuck()));
        let record_change = self.put(&Column::Hosts, &last_record);
        let at_once: Vec<_> = record_change.iter().chain(&matching).chain(&data).cloned().collect();
        if self.fits(&at_once) {
            return self.pack(at_once);
        }

        let first_record = self.record_of(desired, wanted.keys().chain(held()).chain([&Column::Unindexed]));
        let mut changes: Vec<_> = self.put(&Column::Hosts, &first_record).into_iter().collect();
        if !self.fits(&[changes.as_slice(), &matching].concat()) {
            matching.retain(|change| *change.column() != Column::Unindexed);
            changes.extend(self.put(&Column::Unindexed, &Bytes::default()));
            matching.extend(
                (!wanted.contains_key(&Column::Unindexed)).then_some(Change::Delete(Column::Unindexed)),
            );
        }
        // The large values go last, so that the small ones need not wait for them.
        data.sort_by_key(|change| !self.fits(std::slice::from_ref(change)));
        changes.extend(matching.into_iter().chain(data));
        changes.extend((first_record != last_record).then(|| Change::put(Column::Hosts, last_record)));
        self.pack(changes)
    }

    /// Keys that the session may hold and the token may not touch. Only the end of the session removes them.
    pub fn stuck(&self) -> impl Iterator<Item = &Column> {
        self.denied.iter().filter(|column| self.holds_record() && self.observed.contains_key(column))
    }

    fn holds_record(&self) -> bool {
        self.observed.get(&Column::Hosts).is_some_and(|record| record.session.as_ref() == Some(self.session))
    }

    /// A write that moves the record's index, and so stops any earlier write that is still on its way.
    /// One that would have made the record ours needs none: it and ours cannot both pass their checks.
    pub fn fence(&self) -> Option<Write> {
        let mut record = record(self.observed).filter(|_| self.holds_record())?;
        record.fence = record.fence.wrapping_add(1);
        Some(Write::Transaction(vec![Change::put(Column::Hosts, record.to_bytes().into())]))
    }

    fn wanted(&self, desired: &Desired) -> BTreeMap<Column, Bytes> {
        let index_is_denied = self.denied.iter().any(|column| matches!(column, Column::Index(_)));
        let index = match &desired.index {
            Some(index) if !index_is_denied => index.iter().cloned().collect(),
            _ => vec![Column::Unindexed],
        };
        let functions = desired.functions.iter().filter_map(|(name, function)| {
            let column = function.content.column(name);
            let value = match &function.content {
                Content::Value(value) => value.clone(),
                Content::Restricted => Bytes::default(),
                Content::Pending => self.inherited.get(&column)?.clone(),
            };
            (!self.denied.contains(&column)).then_some((column, value))
        });
        let markers = index.into_iter().map(|column| (column, Bytes::default()));
        markers.chain([(Column::Grains, desired.grains.clone())]).chain(functions).collect()
    }

    fn record_of<'c>(&self, desired: &Desired, columns: impl Iterator<Item = &'c Column>) -> Bytes {
        let before = record(self.observed).unwrap_or_default();
        let functions = desired.functions.iter().map(|(name, function)| {
            // A function that was failing before a restart has been failing since then.
            let inherited = before.functions.get(name).filter(|health| health.failing_since.is_some());
            let health =
                inherited.filter(|_| function.content == Content::Pending).unwrap_or(&function.health);
            (name.clone(), health.clone())
        });
        let record = HostRecord {
            format: FORMAT,
            agent: env!("CARGO_PKG_VERSION").to_owned(),
            functions: functions.collect(),
            keys: columns.collect::<BTreeSet<_>>().into_iter().map(Column::to_string).collect(),
            fence: before.fence,
            ..HostRecord::default()
        };
        record.to_bytes().into()
    }

    /// `None` if the key is right as it stands.
    fn put(&self, column: &Column, value: &Bytes) -> Option<Change> {
        let stored = self.observed.get(column);
        let holder = stored.and_then(|stored| stored.session.as_ref());
        let is_right =
            holder == Some(self.session) && stored.is_some_and(|s| s.value == *value && s.flags == FORMAT);
        let evict = holder.is_some_and(|holder| holder != self.session);
        (!is_right).then(|| Change::Put { column: column.clone(), value: value.clone(), evict })
    }

    /// Whether these changes and the check of the record make one transaction.
    fn fits(&self, changes: &[Change]) -> bool {
        let cost = |column, value| Op::wire_bytes(self.identity.key(column).len(), value);
        let (mut ops, mut bytes) = (1, cost(&Column::Hosts, 0));
        for change in changes {
            let (count, value) = match change {
                Change::Put { value, evict, .. } => (1 + usize::from(*evict), value.len()),
                Change::Delete(_) => (1, 0),
            };
            ops += count;
            bytes += cost(change.column(), value) + (count - 1) * cost(change.column(), 0);
        }
        ops <= MAX_TXN_OPS && bytes <= MAX_TXN_BYTES
    }

    /// Cuts changes into writes, in their order.
    fn pack(&self, changes: Vec<Change>) -> Vec<Write> {
        let mut writes = Vec::new();
        for change in changes {
            let is_too_large = !self.fits(std::slice::from_ref(&change));
            match (change, writes.last_mut()) {
                (Change::Put { column, value, evict }, _) if is_too_large => {
                    writes.extend(evict.then(|| Write::Transaction(vec![Change::Delete(column.clone())])));
                    writes.push(Write::Alone(column, value));
                }
                (change, Some(Write::Transaction(open)))
                    if self.fits(&[open.as_slice(), std::slice::from_ref(&change)].concat()) =>
                {
                    open.push(change);
                }
                (change, _) => writes.push(Write::Transaction(vec![change])),
            }
        }
        writes
    }
}

impl Change {
    fn put(column: Column, value: Bytes) -> Self {
        Self::Put { column, value, evict: false }
    }

    pub fn column(&self) -> &Column {
        match self {
            Self::Put { column, .. } | Self::Delete(column) => column,
        }
    }
}
