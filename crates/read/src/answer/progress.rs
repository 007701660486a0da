//! Which hosts a read is done with, and of which their copies may say more.

use std::collections::BTreeMap;

use consul_mine_layout::{Column, Eviction, HostId};
use foldhash::HashSet;

use super::Found;
use super::grains::Verdict;
use super::hosts::Hosts;
use super::row::Row;
use crate::plan::Plan;

type Ids = Vec<Box<str>>;

/// Ids are in their escaped form here. The sets stay empty in a query that reads no copies.
pub struct Progress<'a> {
    plan: &'a Plan<'a>,
    hosts: Hosts<'a>,
    /// Hosts of which copies can say no more.
    done: HashSet<Box<str>>,
    /// Hosts that were seen alive and may match.
    live: HashSet<Box<str>>,
    /// The rows of the live hosts that lack a value. Each counts unless its host is read again.
    incomplete: BTreeMap<Box<str>, Row>,
}

impl<'a> Progress<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        let (done, live, incomplete) = Default::default();
        Self { plan, hosts: Hosts::new(plan), done, live, incomplete }
    }

    pub fn reserve(&mut self, hosts: usize) {
        self.hosts.reserve(hosts);
        if self.plan.reads_copies() {
            self.done.reserve(hosts);
        }
    }

    /// Notes live hosts that may match.
    pub fn expect<'i>(&mut self, ids: impl Iterator<Item = &'i Box<str>>) {
        if self.plan.reads_copies() {
            self.live.extend(ids.cloned());
        }
    }

    /// Notes a live host that does not match.
    pub fn rule_out(&mut self, id: Box<str>) {
        if self.plan.reads_copies() {
            self.done.insert(id);
        }
    }

    /// Adds a host that is known to match, by its live keys.
    pub fn add_live(&mut self, id: Box<str>, row: Row) {
        if row.session.is_none() || (row.is_out() && !self.plan.reads_copies()) {
            return;
        }
        if !self.plan.reads_copies() {
            self.hosts.add(&id, row);
        } else if self.plan.functions.iter().all(|function| row.has(function.position)) {
            self.hosts.add(&id, row);
            self.done.insert(id);
        } else {
            self.live.insert(id.clone());
            self.incomplete.insert(id, row);
        }
    }

    /// Adds a live host if its id matches.
    pub fn add_by_id(&mut self, id: Box<str>, mut row: Row) {
        if self.may_match_by_id(&id, &mut row) {
            self.add_live(id, row);
        }
    }

    /// Adds a live host if its grains match. One whose grains are missing is out, coming or going, and matches
    /// nothing, not even `not`.
    pub fn add_by_grains(&mut self, id: Box<str>, mut row: Row) {
        match row.verdict() {
            Some(Verdict::Matches | Verdict::InDoubt(_)) => self.add_live(id, row),
            Some(Verdict::Differs) => self.rule_out(id),
            Some(Verdict::Corrupt(_)) | None => self.hosts.warn_of(&id, row.take_extra()),
        }
    }

    /// The hosts to read by name, each sorted: those that were seen alive, and the rest of the `candidates`.
    pub fn left_to_read(&self, candidates: &[String]) -> (Ids, Ids) {
        let mut live: Ids = self.live.difference(&self.done).cloned().collect();
        live.sort_unstable();
        let is_left =
            |id: &&str| !self.done.contains(*id) && !self.live.contains(*id) && self.plan.admits(id);
        (live, candidates.iter().map(String::as_str).filter(is_left).map(Box::from).collect())
    }

    /// Adds a host if it matches, by a row that has all its keys.
    pub fn add_remembered(&mut self, id: Box<str>, mut row: Row) {
        self.incomplete.remove(&id);
        for function in &self.plan.functions {
            let marker = Column::Restricted(function.name.clone());
            if row.manifest().is_some_and(|manifest| manifest.names(&marker)) {
                row.extra_mut().restricted.push(function.position);
            }
        }
        let may_match = match row.verdict() {
            Some(Verdict::Differs) => return,
            Some(Verdict::Matches | Verdict::InDoubt(_)) => true,
            Some(Verdict::Corrupt(_)) => false,
            None => self.may_match_by_id(&id, &mut row),
        };
        if may_match { self.hosts.add(&id, row) } else { self.hosts.warn_of(&id, row.take_extra()) }
    }

    pub fn finish(mut self, evicted: &BTreeMap<HostId, Eviction>) -> Found {
        for (id, row) in self.incomplete {
            self.hosts.add(&id, row);
        }
        self.hosts.finish(evicted)
    }

    /// Notes in the row why the verdict is open, if it is.
    fn may_match_by_id(&self, id: &str, row: &mut Row) -> bool {
        match self.plan.verdict(id, |_| None) {
            Ok(verdict) => verdict,
            Err(None) => false,
            Err(doubt) => {
                row.extra_mut().doubt_by_id = doubt;
                true
            }
        }
    }
}
