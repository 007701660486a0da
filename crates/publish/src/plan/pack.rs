//! Cuts steps into writes that Consul takes, each with the record and the manifest that go with it.

use std::collections::BTreeSet;
use std::ops::Add;

use consul_mine_client::{MAX_TXN_BYTES, MAX_TXN_OPS, Op};

use super::goal::Goal;
use super::partial::Unfinished;
use super::steps::Step;
use super::summary::Summary;
use super::{Change, Put, Situation, Write};
use crate::Bytes;
use crate::key::{Key, Observed};

pub struct Packer<'a> {
    goal: &'a Goal<'a>,
    summary: Summary<'a>,
    /// What the summaries say until the last transaction.
    unfinished: Unfinished,
    /// The most that the checks, the record and the manifest can take of a transaction.
    reserved: Size,
    /// The keys as the writes so far leave them.
    state: Observed,
    /// Those of them that the manifest may name.
    counted: BTreeSet<Key>,
    /// The transaction that is being filled.
    open: Vec<Change>,
    writes: Vec<Write>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    ops: usize,
    bytes: usize,
}

impl<'a> Packer<'a> {
    pub fn new(goal: &'a Goal<'a>, unfinished: Unfinished) -> Self {
        let mut packer = Self {
            goal,
            summary: Summary::new(goal),
            unfinished,
            reserved: Size::default(),
            state: goal.situation.observed.clone(),
            counted: goal.counted.clone(),
            open: Vec::new(),
            writes: Vec::new(),
        };
        packer.reserved = packer.size(&packer.largest_summaries());
        packer
    }

    fn largest_summaries(&self) -> Vec<Change> {
        let unindexed = Key::Live(consul_mine_layout::Column::Unindexed);
        let all: BTreeSet<_> = self.state.keys().chain(self.goal.keys.keys()).chain([&unindexed]).collect();
        let record = self.put(&Key::Record, self.summary.record(all.iter().copied(), self.unfinished));
        let mut changes = vec![Change::Check(Key::Record), Change::Put(record)];
        if self.manages_manifest() {
            let manifest = self.put(&Key::Manifest, self.summary.manifest(all.into_iter(), self.unfinished));
            changes.extend([Change::Check(Key::Manifest), Change::Put(manifest)]);
        }
        changes
    }

    /// Whether one transaction has room for these changes.
    pub fn fits(&self, changes: &[Change]) -> bool {
        (self.reserved + self.size(changes)).is_allowed()
    }

    pub fn pack(mut self, steps: Vec<Step>) -> Vec<Write> {
        for step in steps.into_iter().filter(|step| !step.is_empty()) {
            if self.fits(&step) {
                self.add(step);
                continue;
            }
            for change in step {
                match change {
                    Change::Put(put) if !self.fits(&[Change::Put(put.clone())]) => self.add_alone(put),
                    change => self.add(vec![change]),
                }
            }
        }
        self.unfinished = Unfinished::default();
        self.close(None);
        self.writes
    }

    fn add(&mut self, changes: Vec<Change>) {
        if !self.open.is_empty()
            && !(self.reserved + self.size(&self.open) + self.size(&changes)).is_allowed()
        {
            self.close(None);
        }
        for change in changes {
            self.note(change.clone());
            self.open.push(change);
        }
    }

    fn add_alone(&mut self, put: Put) {
        if put.deletes_first {
            self.add(vec![Change::Delete(put.key.clone())]);
        }
        self.close(Some(&put));
        self.note(Change::Put(put.clone()));
        self.writes.push(Write::Alone(put));
    }

    /// Ends the open transaction. `alone` is a write that follows it, and cannot check or change the record.
    fn close(&mut self, alone: Option<&Put>) {
        let keys: BTreeSet<_> = self.state.keys().chain(alone.map(|put| &put.key)).collect();
        let record = self.put(&Key::Record, self.summary.record(keys.into_iter(), self.unfinished));
        let mut changes = Vec::new();
        if !record.is_done(&self.state) {
            changes.push(Change::Put(record));
        }
        let manages_manifest = self.manages_manifest();
        if manages_manifest && let Some(change) = self.manifest_change() {
            changes.push(change);
        }
        changes.iter().for_each(|change| self.note(change.clone()));
        changes.append(&mut self.open);

        // A copy does not depend on the host's session, so only a check just before keeps it from another host.
        let needs_check = alone.is_some_and(|put| put.key.is_lasting());
        if changes.is_empty() && !needs_check {
            return;
        }
        // A keeper may have erased the manifest and the copies since they were read.
        if manages_manifest {
            changes.insert(0, Change::Check(Key::Manifest));
        }
        self.writes.push(Write::Transaction(changes));
    }

    fn manages_manifest(&self) -> bool {
        let has_old_one =
            self.state.contains_key(&Key::Manifest) && !self.goal.situation.denied.contains(&Key::Manifest);
        self.goal.keeps_copies || has_old_one
    }

    /// A manifest that is no longer needed goes with the last of its keys.
    fn manifest_change(&self) -> Option<Change> {
        let Situation { denied, .. } = self.goal.situation;
        let is_left_over = |key: &Key| key.is_lasting() && *key != Key::Manifest && !denied.contains(key);
        if !self.goal.keeps_copies && !self.state.keys().any(is_left_over) {
            return Some(Change::Delete(Key::Manifest));
        }
        let manifest = self.put(&Key::Manifest, self.summary.manifest(self.counted.iter(), self.unfinished));
        (!manifest.is_done(&self.state)).then_some(Change::Put(manifest))
    }

    fn put(&self, key: &Key, value: Bytes) -> Put {
        Put::new(key, value, self.goal.holder_of(key), &self.state)
    }

    fn note(&mut self, change: Change) {
        if change.is_put() {
            self.counted.insert(change.key().clone());
        } else {
            self.counted.remove(change.key());
        }
        change.apply(&mut self.state, 0);
    }

    fn size(&self, changes: &[Change]) -> Size {
        let size_of = |change: &Change| {
            let key = change.key().path(self.goal.situation.identity).len();
            let op = |value| Size { ops: 1, bytes: Op::wire_bytes(key, value) };
            match change {
                Change::Put(put) if put.deletes_first => op(0) + op(put.value.len()),
                Change::Put(put) => op(put.value.len()),
                Change::Check(_) | Change::Delete(_) => op(0),
            }
        };
        changes.iter().map(size_of).fold(Size::default(), Size::add)
    }
}

impl Size {
    fn is_allowed(self) -> bool {
        self.ops <= MAX_TXN_OPS && self.bytes <= MAX_TXN_BYTES
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { ops: self.ops + other.ops, bytes: self.bytes + other.bytes }
    }
}
