//! The hosts that a read has found. No I/O.

use std::collections::BTreeSet;

use crate::Warning;
use consul_mine_client::Read;
use consul_mine_layout::escape::unescape;
use consul_mine_layout::{FunctionName, HostId};
use std::fmt;

use crate::host::Host;
use crate::plan::Plan;
use crate::rows::{Faults, Row};

#[derive(Debug, Default)]
pub struct Found {
    /// Sorted by id.
    pub hosts: Vec<(HostId, Host)>,
    pub warnings: Vec<Warning>,
    /// Empty unless the query is strict.
    pub failing: Vec<Failing>,
    /// One for each datacenter that was read.
    pub dependencies: Vec<Dependencies>,
    pub(crate) folders: BTreeSet<String>,
}

/// The keys of one datacenter whose change could change the answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependencies {
    /// `None` for the local one.
    pub datacenter: Option<String>,
    /// Single keys and starts of keys. None takes in another.
    pub reads: BTreeSet<Read>,
    /// The answer reflects every write up to this index, which is 0 if that is not known.
    pub index: u64,
}

/// A wanted function whose value on a matching host is stale or missing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Failing {
    pub id: HostId,
    pub function: FunctionName,
    /// The function has not run yet.
    pub is_pending: bool,
}

impl fmt::Display for Failing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_pending { "pending" } else { "failing" };
        write!(f, "{} is {state} on {}", self.function, self.id)
    }
}

impl Found {
    /// Adds a host that is known to match, if it has anything that is wanted.
    pub(crate) fn add(&mut self, id: &str, row: Row, plan: &Plan) {
        let Some(id) = unescape(id).and_then(|id| HostId::try_from(id.into_owned()).ok()) else { return };
        if let Some(faults) = row.faults {
            self.warn(&id, *faults, plan);
        }
        let is_there = if plan.want.functions.is_empty() {
            row.has_record || row.host.grains.is_some()
        } else {
            row.host.has_values() || row.host.restricts_any()
        };
        if is_there {
            let details = row.host.record.as_deref().map(|record| {
                let presence = consul_mine_layout::Presence::live(record);
                Box::new(crate::Details { presence, remembers: false, unindexed: false, manifest: None })
            });
            self.hosts.push((
                id,
                Host { session: Some(row.session), changed_at: row.changed_at, details, ..row.host },
            ));
        }
    }

    /// Adds a host if its grains match. One whose grains are missing is coming or going, and matches nothing,
    /// not even `not`.
    pub(crate) fn add_by_grains(&mut self, id: &str, row: Row, plan: &Plan) {
        match row.matches {
            Some(true) => self.add(id, row, plan),
            Some(false) => {}
            None => self.add(id, Row { faults: row.faults, ..Row::default() }, plan),
        }
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        self.hosts.append(&mut other.hosts);
        self.warnings.append(&mut other.warnings);
        self.failing.append(&mut other.failing);
        self.dependencies.append(&mut other.dependencies);
    }

    pub(crate) fn finish(mut self) -> Self {
        let reads = self.folders.iter().cloned().map(Read::Tree).collect();
        self.dependencies.push(Dependencies { reads, ..Dependencies::default() });
        self.hosts.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        // Two reads may overlap.
        self.hosts.dedup_by(|left, right| left.0 == right.0);
        self.warnings.sort();
        self.warnings.dedup();
        self
    }

    fn warn(&mut self, id: &HostId, faults: Faults, plan: &Plan) {
        for (column, why) in faults.unreadable {
            self.warnings.push(Warning::Unreadable { key: plan.prefix.key(&column, id), why });
        }
        if let Some(format) = faults.newer_format {
            self.warnings.push(Warning::NewerFormat { id: id.clone(), format });
        }
    }
}
