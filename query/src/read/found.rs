//! The hosts that a read has found, with their values checked. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_layout::escape::unescape;
use consul_mine_layout::{Column, FORMAT, HostId, HostRecord};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::plan::Plan;
use super::rows::{Judgement, Row};

#[derive(Debug, Default)]
pub struct Found {
    pub hosts: BTreeMap<HostId, Host>,
    pub warnings: Vec<String>,
    /// The folders in which a change could change the answer.
    pub folders: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub struct Host {
    /// By the function's position among the wanted ones.
    values: Vec<(usize, Json)>,
    /// The index at which the latest of the values was written.
    pub written_at: u64,
    pub restricted: Vec<usize>,
    pub grains: Option<Json>,
    /// `None` unless it is wanted and can be read.
    pub record: Option<Box<HostRecord>>,
}

/// Valid JSON, kept as text. As trees, the values of a fleet would take ten times the memory.
#[derive(Debug, Hash)]
pub struct Json(Vec<u8>);

impl Json {
    fn new(bytes: Vec<u8>) -> serde_json::Result<Self> {
        serde_json::from_slice::<Value>(&bytes).map(|_| Self(bytes))
    }

    pub fn parse(&self) -> Value {
        serde_json::from_slice(&self.0).expect("it was parsed once before")
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.parse().serialize(to)
    }
}

impl Host {
    pub fn value(&self, function: usize) -> Option<&Json> {
        self.values.iter().find(|(own, _)| *own == function).map(|(_, value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = &Json> {
        self.values.iter().map(|(_, value)| value)
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_empty()
    }
}

impl Found {
    /// Adds a host that matches, if it has anything that is wanted. A corrupt key costs only its own value.
    pub(super) fn add(&mut self, id: &str, row: Row, plan: &Plan) {
        let Some(id) = unescape(id).and_then(|id| id.parse::<HostId>().ok()) else { return };
        let mut skip = |column, why: String| {
            self.warnings.push(format!("{} was left out: {why}", plan.prefix.key(&column, &id)))
        };
        let corrupt = |cause: &dyn std::fmt::Display| format!("it is corrupt ({cause})");
        let mut host = Host { restricted: row.restricted, written_at: row.written_at, ..Host::default() };
        match row.judgement {
            Some(Judgement::Corrupt(cause)) => {
                return skip(Column::Grains, format!("{}, so its host cannot be matched", corrupt(&cause)));
            }
            Some(Judgement::Matches { kept_grains }) => match kept_grains.map(Json::new).transpose() {
                Ok(grains) => host.grains = grains,
                Err(error) => return skip(Column::Grains, corrupt(&error)),
            },
            Some(Judgement::Differs) => return,
            None => {}
        }
        for (function, bytes) in row.values {
            match Json::new(bytes) {
                Ok(value) => host.values.push((function, value)),
                Err(error) => skip(Column::Data(plan.want.functions[function].clone()), corrupt(&error)),
            }
        }
        if let Some(bytes) = row.record.as_ref().filter(|_| plan.want.records) {
            host.record = HostRecord::parse(bytes).map(Box::new).map_err(|why| skip(Column::Hosts, why)).ok();
        }
        if let Some(format) = row.newer_format {
            self.warnings.push(format!(
                "{id} publishes format {format}, newer than this program's {FORMAT}, so only its public keys were trusted; upgrade consul-mine"
            ));
        }
        let is_there = if plan.want.functions.is_empty() {
            row.record.is_some() || host.grains.is_some()
        } else {
            host.has_values() || !host.restricted.is_empty()
        };
        if is_there {
            self.hosts.insert(id, host);
        }
    }
}
