//! What one snapshot holds of one host.

use consul_mine_layout::{Column, HostRecord, Manifest, Presence, Sighting};
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::grains::{Judgement, Verdict};
use crate::{Details, Json, Session};

/// By escaped id, in the order of Consul's keys, which leaves little to sort later.
pub type Table = IndexMap<Box<str>, Row, RandomState>;

/// Kept small: touching new memory is much of a large query's time.
#[derive(Default)]
pub struct Row {
    /// That of the first live key seen.
    pub session: Option<Session>,
    /// The highest `ModifyIndex` among the keys.
    pub changed_at: u64,
    /// The highest among the values.
    pub written_at: u64,
    pub index: Bits,
    pub has_record: bool,

    /// By the position of the function among the wanted ones.
    pub values: Vec<(usize, Json)>,
    extra: Option<Box<Extra>>,
}

/// The parts that most rows of most queries lack.
#[derive(Default)]
pub struct Extra {
    pub restricted: Vec<usize>,
    pub grains: Option<Judgement>,
    /// `None` for a record that is not wanted, and says nothing that bears on a verdict.
    pub record: Option<Box<HostRecord>>,
    pub manifest: Option<Box<StoredManifest>>,
    pub sighting: Option<Sighting>,
    pub is_unindexed: bool,
    /// The faults are reported only for a host that the answer concerns.
    pub newer_format: Option<u64>,
    /// Keys, each with why it cannot be used.
    pub unreadable: Vec<(String, String)>,
    /// The wanted copies that the snapshot held.
    pub copies: Vec<Column>,
}

pub struct StoredManifest {
    pub manifest: Manifest,
    pub changed_at: u64,
    /// It is held by a session otherwise.
    pub is_lasting: bool,
}

/// One bit for each search of the plan.
#[derive(Clone, Copy, Default)]
pub struct Bits {
    pub matched: u64,
    pub in_doubt: u64,
}

impl Bits {
    pub const ALL_IN_DOUBT: Self = Self { matched: 0, in_doubt: u64::MAX };

    pub fn add(&mut self, other: Self) {
        self.matched |= other.matched;
        self.in_doubt |= other.in_doubt;
    }

    /// What the keys say of a search. `None` if they cannot be relied on for it.
    pub fn verdict(self, search: usize) -> Option<bool> {
        (self.in_doubt >> search & 1 == 0).then_some(self.matched >> search & 1 == 1)
    }
}

impl Row {
    pub fn extra(&self) -> Option<&Extra> {
        self.extra.as_deref()
    }

    pub fn extra_mut(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    pub fn take_extra(&mut self) -> Extra {
        self.extra.take().map_or_else(Extra::default, |extra| *extra)
    }

    pub fn judgement(&self) -> Option<&Judgement> {
        self.extra()?.grains.as_ref()
    }

    /// What its grains say, if they were read.
    pub fn verdict(&self) -> Option<&Verdict> {
        self.judgement().map(|judgement| &judgement.verdict)
    }

    pub fn record(&self) -> Option<&HostRecord> {
        self.extra()?.record.as_deref()
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.extra()?.manifest.as_ref().map(|stored| &stored.manifest)
    }

    /// Whether the record says that the host is drained or unready.
    pub fn is_out(&self) -> bool {
        self.record().is_some_and(|record| record.out.is_some())
    }

    /// `None` if neither the record nor the manifest was read.
    pub fn withheld_grains(&self) -> Option<&[String]> {
        if self.has_record {
            return Some(self.record().map_or(&[], |record| &record.withheld_grains));
        }
        self.manifest().map(|manifest| manifest.withheld_grains.as_slice())
    }

    /// Whether the host has a value for a function, or restricts it.
    pub fn has(&self, function: usize) -> bool {
        self.values.iter().any(|(own, _)| *own == function)
            || self.extra().is_some_and(|extra| extra.restricted.contains(&function))
    }
}

impl Extra {
    /// `None` if the host has neither a record nor a manifest that can be read.
    pub fn take_details(&mut self) -> Option<Box<Details>> {
        let stored = self.manifest.take();
        let presence = match (&self.record, &stored) {
            (Some(record), _) => Presence::live(record),
            (None, Some(stored)) => Presence::remembered(&stored.manifest, stored.changed_at, self.sighting),
            (None, None) => return None,
        };
        let remembers = stored.as_ref().is_some_and(|stored| stored.is_lasting);
        let manifest = stored.map(|stored| stored.manifest);
        Some(Box::new(Details { presence, remembers, unindexed: self.is_unindexed, manifest }))
    }
}
