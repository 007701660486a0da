//! What a read found, and the way there from Consul's keys. No I/O.
//!
//! `table` sorts the keys of a snapshot into a `row` for each host, by their `meaning`. `progress` holds a row back
//! while the host's copies may say more, and `hosts` turns it into a part of the answer.

mod dependencies;
mod grains;
mod host;
mod hosts;
mod json;
mod meaning;
mod pick;
mod progress;
mod refill;
mod row;
mod strict;
mod table;
mod unjudged;
mod warning;

use std::collections::BTreeSet;

use consul_mine_layout::HostId;
use consul_mine_target::Test;
pub(crate) use dependencies::Counter;
pub use dependencies::Dependencies;
pub(crate) use grains::Judge;
pub use host::{Away, Details, Host, Session};
pub use json::Json;
pub(crate) use progress::Progress;
pub use refill::Refill;
pub(crate) use row::{Row, Wholeness};
pub use strict::Failing;
pub(crate) use table::{Table, TableBuilder};
pub use unjudged::{Unjudged, Why};
pub use warning::{Warning, some_of};

use crate::query::Query;

#[derive(Clone, Debug, Default)]
pub struct Found {
    /// Sorted by id.
    pub hosts: Vec<(HostId, Host)>,
    /// The hosts that would be in the answer if they matched. Sorted by id, and not among `hosts`.
    pub unjudged: Vec<Unjudged>,
    /// Set while `hosts` may be short because Consul has lost some.
    pub refill: Option<Refill>,
    pub warnings: Vec<Warning>,
    /// Empty unless the query is strict.
    pub failing: Vec<Failing>,
    /// One for each datacenter that was read.
    pub dependencies: Vec<Dependencies>,
}

impl Found {
    pub(crate) fn append(&mut self, mut other: Self) {
        if self.hosts.is_empty() {
            self.hosts = other.hosts;
        } else {
            self.hosts.append(&mut other.hosts);
        }
        self.unjudged.append(&mut other.unjudged);
        self.refill = self.refill.take().or(other.refill);
        self.warnings.append(&mut other.warnings);
        self.failing.append(&mut other.failing);
        self.dependencies.append(&mut other.dependencies);
    }

    pub fn host(&self, id: &str) -> Option<&Host> {
        self.hosts.binary_search_by(|(own, _)| own.as_str().cmp(id)).ok().map(|at| &self.hosts[at].1)
    }

    pub(crate) fn keep_hosts(&mut self, is_kept: impl Fn(&HostId) -> bool) {
        self.hosts.retain(|(id, _)| is_kept(id));
        self.unjudged.retain(|unjudged| is_kept(&unjudged.id));
        self.failing.retain(|failing| is_kept(&failing.id));
    }

    /// The hosts of which two reads did not find the same keys.
    pub(crate) fn ids_that_differ(&self, other: &Self) -> BTreeSet<HostId> {
        let is_same = |id: &HostId| {
            self.host(id.as_str())
                .zip(other.host(id.as_str()))
                .is_some_and(|(one, other)| one.is_same_as(other))
        };
        self.hosts.iter().chain(&other.hosts).map(|(id, _)| id).filter(|id| !is_same(id)).cloned().collect()
    }

    /// Sorts all, and joins what each group of functions found of a host.
    pub(crate) fn sorted(mut self) -> Self {
        // The hosts come in a few sorted runs, which a stable sort only has to merge.
        self.hosts.sort_by(|left, right| left.0.cmp(&right.0));
        self.hosts.dedup_by(|(id, host), (kept_id, kept)| {
            let is_same = id == kept_id;
            if is_same {
                kept.absorb(host);
            }
            is_same
        });
        self.unjudged.sort();
        self.unjudged.dedup_by(|one, other| one.id == other.id);
        let unjudged = &self.unjudged;
        self.hosts.retain(|(id, _)| unjudged.binary_search_by(|own| own.id.cmp(id)).is_err());
        self.failing.sort();
        self.failing.dedup();
        self.warnings.sort();
        self.warnings.dedup();
        self
    }

    /// Leaves out, with a warning, the hosts on whose text a pattern runs away, so that they cost no other host its
    /// place. They stay unjudged if nothing else matches, or if the query has to account for every host.
    pub fn excusing_runaways(mut self, query: &Query) -> Self {
        if !(self.hosts.is_empty() || query.strict || query.want.every_host || query.want.for_salt) {
            let runaways = self.unjudged.extract_if(.., |own| matches!(own.why, Why::Runaway(_)));
            self.warnings.extend(runaways.map(Warning::LeftOut));
        }
        self
    }

    /// Warns of the hosts that the target lists, and that match by that alone, but are not in the answer.
    pub fn note_missing(&mut self, query: &Query) {
        let terms = query.target.terms();
        let listed = terms.iter().filter_map(|term| match &term.test {
            Test::Id(test) if test.is_list => Some(&test.ids),
            _ => None,
        });
        let is_found = |id: &str| {
            self.host(id).is_some() || self.unjudged.binary_search_by(|own| own.id.as_str().cmp(id)).is_ok()
        };
        let matches = |id: &str| query.target.judge_by_id(id) == Some(true);
        let missing: BTreeSet<_> = listed.flatten().filter(|id| !is_found(id) && matches(id)).collect();
        let ids: Vec<_> = missing.into_iter().filter_map(|id| id.parse().ok()).collect();
        if !ids.is_empty() {
            self.warnings.push(Warning::NotThere { ids });
        }
    }
}
