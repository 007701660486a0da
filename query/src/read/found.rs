//! The hosts that a read has found. No I/O.

use std::collections::BTreeSet;

use consul_mine_layout::escape::unescape;
use consul_mine_layout::{FORMAT, HostId};

use super::host::Host;
use super::plan::Plan;
use super::rows::{Faults, Row};

#[derive(Debug, Default)]
pub struct Found {
    /// Sorted by id.
    pub hosts: Vec<(HostId, Host)>,
    pub warnings: Vec<String>,
    /// The folders in which a change could change the answer.
    pub folders: BTreeSet<String>,
}

impl Found {
    /// Adds a host that is known to match, if it has anything that is wanted.
    pub(super) fn add(&mut self, id: &str, row: Row, plan: &Plan) {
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
            self.hosts.push((id, row.host));
        }
    }

    /// Adds a host if its grains match. One whose grains are missing is coming or going, and matches nothing,
    /// not even `not`.
    pub(super) fn add_by_grains(&mut self, id: &str, row: Row, plan: &Plan) {
        match row.matches {
            Some(true) => self.add(id, row, plan),
            Some(false) => {}
            None => self.add(id, Row { faults: row.faults, ..Row::default() }, plan),
        }
    }

    pub(super) fn finish(mut self) -> Self {
        self.hosts.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        // Two reads may overlap.
        self.hosts.dedup_by(|left, right| left.0 == right.0);
        self.warnings.sort();
        self.warnings.dedup();
        self
    }

    fn warn(&mut self, id: &HostId, faults: Faults, plan: &Plan) {
        for (column, why) in faults.unreadable {
            self.warnings.push(format!("{} was left out: {why}", plan.prefix.key(&column, id)));
        }
        self.warnings.extend(faults.newer_format.map(|format| {
            format!(
                "{id} publishes format {format}, newer than this program's {FORMAT}, so only its public keys \
                 were trusted; upgrade consul-mine"
            )
        }));
    }
}
