//! Turns the rows of hosts that match into an answer: its hosts, its warnings and its failing functions.

use std::collections::BTreeMap;

use consul_mine_layout::escape::unescape;
use consul_mine_layout::{Eviction, HostId, Presence, State};
use consul_mine_target::Doubt;

use super::host::{Away, Details, Host, Notes};
use super::row::{Extra, Row};
use super::{Found, Unjudged, Warning, Why, strict};
use crate::plan::Plan;
use crate::query::States;

/// Ids are in their escaped form here.
pub struct Hosts<'a> {
    plan: &'a Plan<'a>,
    found: Found,
}

impl<'a> Hosts<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        Self { plan, found: Found::default() }
    }

    pub fn reserve(&mut self, hosts: usize) {
        self.found.hosts.reserve(hosts);
    }

    /// Adds a host that matches, or that may but for a doubt, if it has anything that is wanted.
    pub fn add(&mut self, escaped: &str, mut row: Row) {
        let Some(id) = host_id(escaped) else { return };
        let query = self.plan.query;
        let failing = if query.strict { strict::failing(self.plan, &id, &row) } else { Vec::new() };
        let unsettled = self.unsettled(&row);
        let is_there = self.has_what_is_wanted(&row) || !unsettled.is_empty();
        let away = self.away(&row);
        let mut extra = row.take_extra();
        let doubt = extra.take_doubt();
        let is_undecided = doubt.is_some();
        match doubt.and_then(|doubt| self.why_unjudged(doubt)) {
            Some(why) if is_there || !failing.is_empty() => {
                return self.found.unjudged.push(Unjudged { id, why });
            }
            _ if is_undecided => {}
            _ => self.found.failing.extend(failing),
        }
        if is_there {
            let (grains, withheld) =
                extra.grains.take().map(|own| (own.kept, own.not_kept)).unwrap_or_default();
            if let Some(path) = withheld {
                if query.want.whole_grains {
                    return self.found.unjudged.push(Unjudged { id, why: Why::Withheld { path } });
                }
                self.found.warnings.push(Warning::Withheld { path });
            }
            let notes =
                Notes { restricted: std::mem::take(&mut extra.restricted), unsettled, away, is_undecided };
            let mut host = Host {
                values: row.values,
                notes: (notes != Notes::default()).then(|| notes.into()),
                written_at: row.written_at,
                grains,
                session: row.session,
                changed_at: row.changed_at,
                ..Host::default()
            };
            if query.want.records {
                host.details = extra.take_details();
                host.record = extra.record.take();
            }
            self.found.hosts.push((id, host));
        }
        self.warn_of(escaped, extra);
    }

    /// Reports the keys of a host that could not be used.
    pub fn warn_of(&mut self, id: &str, extra: Extra) {
        for (key, why) in extra.unreadable {
            self.found.warnings.push(Warning::Unreadable { id: host_id(id), key, why });
        }
        if let Some(format) = extra.newer_format
            && let Some(id) = host_id(id)
        {
            self.found.warnings.push(Warning::NewerFormat { id, format });
        }
    }

    /// Takes the evicted hosts out, and puts them back as such if they are wanted.
    pub fn finish(mut self, evicted: &BTreeMap<HostId, Eviction>) -> Found {
        self.found.keep_hosts(|id| !evicted.contains_key(id));
        if self.plan.query.states == States::All && self.plan.query.want.functions.is_empty() {
            for (id, eviction) in evicted {
                if self.plan.target.judge_by_id(id.as_str()) == Some(true) {
                    let presence = Presence::evicted(*eviction);
                    let details = Details { presence, remembers: false, unindexed: false, manifest: None };
                    self.found
                        .hosts
                        .push((id.clone(), Host { details: Some(details.into()), ..Host::default() }));
                }
            }
        }
        self.found
    }

    /// `None` if the host goes into the answer, for the caller to ask the master about.
    fn why_unjudged(&self, doubt: Doubt) -> Option<Why> {
        match doubt {
            Doubt::Runaway(runaway) => Some(Why::Runaway(runaway)),
            Doubt::Withheld(path) if !self.plan.query.want.for_salt => Some(Why::Withheld { path }),
            Doubt::Withheld(_) | Doubt::ForMaster => None,
        }
    }

    fn has_what_is_wanted(&self, row: &Row) -> bool {
        let want = &self.plan.query.want;
        if !want.functions.is_empty() {
            let has_any = self.plan.functions.iter().any(|function| row.has(function.position));
            return has_any || (want.every_host && (row.has_record || row.manifest().is_some()));
        }
        let needs_grains = self.plan.keeps_grains() && !want.records;
        row.verdict().is_some() || (!needs_grains && (row.has_record || row.manifest().is_some()))
    }

    fn unsettled(&self, row: &Row) -> Vec<usize> {
        if !self.plan.query.want.for_salt {
            return Vec::new();
        }
        self.plan
            .functions
            .iter()
            .filter(|own| row.master_may_have(own.name))
            .map(|own| own.position)
            .collect()
    }

    /// The functions that a query of the hosts that are up would not get from this one.
    fn away(&self, row: &Row) -> Vec<(usize, Away)> {
        let Some(manifest) = row.manifest().filter(|_| self.plan.query.want.for_salt) else {
            return Vec::new();
        };
        let record = row.record();
        let state = record.map_or_else(|| Presence::remembered(manifest, 0, None), Presence::live).state;
        let away = self.plan.functions.iter().filter_map(|function| {
            let away = match record {
                Some(record) if state == State::Up && record.unready_functions.contains(function.name) => {
                    Away::State(State::Unready)
                }
                Some(record) if state == State::Up => (row.has(function.position)
                    && !record.publishes(function.name))
                .then_some(Away::Pending)?,
                _ => Away::State(state),
            };
            Some((function.position, away))
        });
        away.collect()
    }
}

fn host_id(escaped: &str) -> Option<HostId> {
    unescape(escaped)?.into_owned().try_into().ok()
}
