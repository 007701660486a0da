//! What a read found. No I/O.

use std::collections::BTreeSet;

use consul_mine_layout::HostId;
use consul_mine_target::Test;

use crate::{Dependencies, Failing, Host, Query, Warning};

#[derive(Clone, Debug, Default)]
pub struct Found {
    /// Sorted by id.
    pub hosts: Vec<(HostId, Host)>,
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
        self.warnings.append(&mut other.warnings);
        self.failing.append(&mut other.failing);
        self.dependencies.append(&mut other.dependencies);
    }

    /// Sorts all, and joins what each group of functions found of a host.
    pub(crate) fn finish(mut self) -> Self {
        // The hosts come in a few sorted runs, which a stable sort only has to merge.
        self.hosts.sort_by(|left, right| left.0.cmp(&right.0));
        self.hosts.dedup_by(|(id, host), (kept_id, kept)| {
            let is_same = id == kept_id;
            if is_same {
                kept.absorb(host);
            }
            is_same
        });
        self.failing.sort();
        self.failing.dedup();
        self.warnings.sort();
        self.warnings.dedup();
        self
    }

    /// Warns of the hosts that the target lists, and that match by that alone, but are not in the answer.
    pub fn note_missing(&mut self, query: &Query) {
        let terms = query.target.terms();
        let listed = terms.iter().filter_map(|term| match &term.test {
            Test::Id(test) if test.is_list => Some(&test.ids),
            _ => None,
        });
        let is_found = |id: &str| self.hosts.binary_search_by(|(own, _)| own.as_str().cmp(id)).is_ok();
        let matches = |id: &str| {
            let by_id = |term: usize| match &terms[term].test {
                Test::Id(test) => test.matches(id).map(Some),
                _ => Ok(None),
            };
            query.target.decide(&by_id) == Ok(Some(true))
        };
        let missing: BTreeSet<_> = listed.flatten().filter(|id| !is_found(id) && matches(id)).collect();
        let ids: Vec<_> = missing.into_iter().filter_map(|id| id.parse().ok()).collect();
        if !ids.is_empty() {
            self.warnings.push(Warning::NotThere { ids });
        }
    }
}
