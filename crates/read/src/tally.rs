//! Turns the rows of one group of functions into hosts, warnings and failing functions. No I/O.

use std::collections::BTreeMap;

use consul_mine_layout::escape::{escape, unescape};
use consul_mine_layout::{Column, Eviction, HostId, Presence};
use consul_mine_target::Runaway;
use foldhash::HashSet;

use crate::grains::Verdict;
use crate::plan::Plan;
use crate::row::{Extra, Row};
use crate::{Details, Error, Found, Host, States, Warning, strict};

type Ids = Vec<Box<str>>;

/// Ids are in their escaped form here.
pub struct Tally<'a> {
    plan: &'a Plan<'a>,
    found: Found,
    /// Hosts that would be in the answer, but for a verdict that turns on the withheld grain at a path.
    undecided: Vec<(HostId, String)>,
    /// Hosts of which copies can say no more.
    settled: HashSet<Box<str>>,
    /// Hosts that were seen alive and may match. Unless they are settled, their copies may say more.
    live: HashSet<Box<str>>,
    /// The rows of the live hosts that lack a value. Each counts unless its host is read again.
    incomplete: BTreeMap<Box<str>, Row>,
}

impl<'a> Tally<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        let (settled, live) = Default::default();
        Self {
            plan,
            found: Found::default(),
            undecided: Vec::new(),
            settled,
            live,
            incomplete: BTreeMap::new(),
        }
    }

    fn reads_copies(&self) -> bool {
        self.plan.query.states != States::Up
    }

    pub fn reserve(&mut self, hosts: usize) {
        self.found.hosts.reserve(hosts);
        if self.reads_copies() {
            self.settled.reserve(hosts);
        }
    }

    /// Notes live hosts that may match.
    pub fn expect<'i>(&mut self, ids: impl Iterator<Item = &'i Box<str>>) {
        if self.reads_copies() {
            self.live.extend(ids.cloned());
        }
    }

    /// Notes a live host that does not match.
    pub fn rule_out(&mut self, id: Box<str>) {
        if self.reads_copies() {
            self.settled.insert(id);
        }
    }

    /// Adds a host that is known to match, by its live keys.
    pub fn add_live(&mut self, id: Box<str>, row: Row) {
        if row.session.is_none() || (row.is_out() && !self.reads_copies()) {
            return;
        }
        if !self.reads_copies() {
            self.add(&id, row);
        } else if self.plan.functions.iter().all(|function| row.has(function.position)) {
            self.add(&id, row);
            self.settled.insert(id);
        } else {
            self.live.insert(id.clone());
            self.incomplete.insert(id, row);
        }
    }

    /// Adds a live host if its grains match. One whose grains are missing is out, coming or going, and matches
    /// nothing, not even `not`.
    pub fn add_by_grains(&mut self, id: Box<str>, mut row: Row) {
        match row.verdict() {
            Some(Verdict::Matches | Verdict::Withheld(_)) => self.add_live(id, row),
            Some(Verdict::Differs) => self.rule_out(id),
            Some(Verdict::Corrupt(_)) | None => self.warn_of(&id, row.take_extra()),
        }
    }

    /// The hosts to read by name, each sorted: those that were seen alive, and the rest of the `candidates`.
    pub fn unsettled(&self, candidates: &[String]) -> Result<(Ids, Ids), Runaway> {
        let mut live: Ids = self.live.difference(&self.settled).cloned().collect();
        live.sort_unstable();
        let mut absent = Vec::new();
        for id in candidates.iter().map(String::as_str) {
            if !self.settled.contains(id) && !self.live.contains(id) && self.plan.admits(id)? {
                absent.push(id.into());
            }
        }
        Ok((live, absent))
    }

    /// Adds a host if it matches, by a row that has all its keys.
    pub fn add_remembered(&mut self, id: Box<str>, mut row: Row) -> Result<(), Runaway> {
        self.incomplete.remove(&id);
        for function in &self.plan.functions {
            let marker = Column::Restricted(function.name.clone());
            if !row.has(function.position) && row.manifest().is_some_and(|manifest| manifest.names(&marker)) {
                row.extra_mut().restricted.push(function.position);
            }
        }
        match row.verdict() {
            Some(Verdict::Differs) => {}
            Some(Verdict::Matches | Verdict::Withheld(_)) => self.add(&id, row),
            None if self.plan.verdict(&id, |_| None)? == Some(true) => self.add(&id, row),
            Some(Verdict::Corrupt(_)) | None => self.warn_of(&id, row.take_extra()),
        }
        Ok(())
    }

    /// Takes the evicted hosts out, and puts them back as such if they are wanted.
    pub fn finish(mut self, evicted: &BTreeMap<HostId, Eviction>) -> Result<Found, Error> {
        for (id, row) in std::mem::take(&mut self.incomplete) {
            self.add(&id, row);
        }
        if let Some((id, path)) = self.undecided.into_iter().filter(|(id, _)| !evicted.contains_key(id)).min()
        {
            return Err(Error::Withheld { id, path });
        }
        self.found.hosts.retain(|(id, _)| !evicted.contains_key(id));
        self.found.failing.retain(|failing| !evicted.contains_key(&failing.id));
        if self.plan.query.states == States::All && self.plan.functions.is_empty() {
            for (id, eviction) in evicted {
                if self.plan.verdict(&escape(id.as_str()), |_| None)? == Some(true) {
                    let presence = Presence::evicted(*eviction);
                    let details = Details { presence, remembers: false, unindexed: false, manifest: None };
                    self.found
                        .hosts
                        .push((id.clone(), Host { details: Some(details.into()), ..Host::default() }));
                }
            }
        }
        Ok(self.found)
    }

    /// Adds a host that matches, or may by what it withholds, if it has anything that is wanted.
    fn add(&mut self, escaped: &str, mut row: Row) {
        let Some(id) = host_id(escaped) else { return };
        let failing = if self.plan.query.strict { strict::failing(self.plan, &id, &row) } else { Vec::new() };
        let is_there = self.has_what_is_wanted(&row);
        let mut extra = row.take_extra();
        let grains = extra.grains.take();
        match grains.as_ref().map(|grains| &grains.verdict) {
            Some(Verdict::Withheld(path)) if is_there || !failing.is_empty() => {
                return self.undecided.push((id, path.clone()));
            }
            _ => self.found.failing.extend(failing),
        }
        if is_there {
            let mut host = Host {
                values: row.values,
                restricted: std::mem::take(&mut extra.restricted).into(),
                written_at: row.written_at,
                grains: grains.and_then(|grains| grains.kept),
                session: row.session,
                changed_at: row.changed_at,
                ..Host::default()
            };
            if self.plan.query.want.records {
                host.details = extra.take_details();
                host.record = extra.record.take();
            }
            self.found.hosts.push((id, host));
        }
        self.warn_of(escaped, extra);
    }

    fn has_what_is_wanted(&self, row: &Row) -> bool {
        if !self.plan.functions.is_empty() {
            return !row.values.is_empty() || row.extra().is_some_and(|extra| !extra.restricted.is_empty());
        }
        let needs_grains = self.plan.keeps_grains() && !self.plan.query.want.records;
        row.verdict().is_some() || (!needs_grains && (row.has_record || row.manifest().is_some()))
    }

    fn warn_of(&mut self, id: &str, extra: Extra) {
        for (key, why) in extra.unreadable {
            self.found.warnings.push(Warning::Unreadable { key, why });
        }
        if let Some(format) = extra.newer_format
            && let Some(id) = host_id(id)
        {
            self.found.warnings.push(Warning::NewerFormat { id, format });
        }
    }
}

fn host_id(escaped: &str) -> Option<HostId> {
    unescape(escaped)?.into_owned().try_into().ok()
}
