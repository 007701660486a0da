//! The record and the manifest, which sum up the host's other keys.

use std::collections::BTreeMap;

use consul_mine_layout::{FORMAT, FunctionHealth, FunctionName, HostRecord, Manifest, NoLongerPublished};

use super::Situation;
use super::goal::Goal;
use super::partial::Unfinished;
use crate::key::{self, Key};
use crate::limits::fit_listed;
use crate::{Bytes, Content, Function};

const AGENT: &str = env!("CARGO_PKG_VERSION");

pub struct Summary<'a> {
    goal: &'a Goal<'a>,
    functions: BTreeMap<FunctionName, FunctionHealth>,
    fence: u64,
    up_since: Option<u64>,
}

impl<'a> Summary<'a> {
    pub fn new(goal: &'a Goal<'a>) -> Self {
        let Situation { desired, observed, identity, now, .. } = goal.situation;
        let own_manifest = || key::manifest(observed).filter(|manifest| manifest.machine == identity.machine);
        let (before, fence, up_since) = match key::record(observed) {
            Some(record) => (record.functions, record.fence, record.up_since),
            None => (own_manifest().unwrap_or_default().functions, 0, None),
        };
        let functions = desired.functions.iter().map(|(name, function)| {
            let before = before.get(name).cloned().unwrap_or_default();
            (name.clone(), health(goal.situation, name, function, before))
        });
        let up_since = desired.out.is_none().then(|| up_since.unwrap_or(*now));
        Self { goal, functions: functions.collect(), fence, up_since }
    }

    /// The record of a host that has `keys`, which are in order.
    pub fn record<'k>(&self, keys: impl Iterator<Item = &'k Key>, unfinished: Unfinished) -> Bytes {
        let situation = self.goal.situation;
        let columns = keys.filter_map(|key| match key {
            Key::Live(column) if !situation.denied.contains(key) || situation.may_hold(key) => {
                Some(column.to_string())
            }
            _ => None,
        });
        let NoLongerPublished { functions, grains } = &situation.desired.no_longer_published;
        let record = HostRecord {
            format: FORMAT,
            agent: AGENT.to_owned(),
            functions: self.functions.clone(),
            keys: columns.collect(),
            fence: self.fence,
            out: situation.desired.out.clone(),
            unready_functions: situation.desired.unready_functions.clone(),
            withheld_grains: situation.desired.withheld_grains.clone(),
            private_grains: situation.desired.private_grains.clone(),
            address: situation.desired.address.clone(),
            settled: situation.desired.settled,
            deleted: situation.desired.deleted.clone(),
            provisional: situation.desired.provisional.clone(),
            no_longer_published: NoLongerPublished {
                functions: fit_listed(functions),
                grains: fit_listed(grains),
            },
            up_since: self.up_since,
            partial: unfinished.live,
        };
        record.to_bytes().into()
    }

    /// The manifest of a host whose copies and hints are among `keys`, which are in order.
    pub fn manifest<'k>(&self, keys: impl Iterator<Item = &'k Key>, unfinished: Unfinished) -> Bytes {
        let Situation { identity, session, desired, denied, .. } = self.goal.situation;
        let mut manifest = Manifest {
            format: FORMAT,
            agent: AGENT.to_owned(),
            session: session.to_string(),
            machine: identity.machine.clone(),
            functions: self.functions.clone(),
            withheld_grains: desired.withheld_grains.clone(),
            private_grains: desired.private_grains.clone(),
            address: desired.address.clone(),
            settled: desired.settled,
            deleted: desired.deleted.clone(),
            provisional: desired.provisional.clone(),
            partial: unfinished.copies,
            ..Manifest::default()
        };
        for key in keys.filter(|key| !denied.contains(key)) {
            match key {
                // A value that the host no longer has stops counting at once, however late its copy goes.
                Key::Copy(column) if self.goal.values.contains_key(column) => {
                    manifest.copies.push(column.to_string())
                }
                Key::Hint(fact) => manifest.hints.push(fact.clone()),
                _ => {}
            }
        }
        manifest.to_bytes().into()
    }
}

fn health(
    situation: &Situation,
    name: &FunctionName,
    function: &Function,
    before: FunctionHealth,
) -> FunctionHealth {
    if situation.denied.contains(&Key::Live(function.content.column(name))) {
        let since = before.failing_since.or(function.health.failing_since).unwrap_or(situation.now);
        return FunctionHealth { failing_since: Some(since), denied: true };
    }
    // A function that was failing before a restart has been failing since then.
    let was_failing = before.failing_since.is_some() && !before.denied;
    if was_failing && function.content == Content::Pending { before } else { function.health.clone() }
}
