//! The reader on a Consul in memory.

mod cost;
mod generate;
mod memory;
mod properties;
mod refill;
mod states;

use consul_mine_layout::HostId;
use consul_mine_target::{Kind, Nodegroups, Target};
use serde_json::Value;

use crate::{Found, Query, States, Want};
use memory::{Phase, Published};

/// A query of the function `f` by a compound.
fn query(target: &str, states: States) -> Query {
    let target = Target::parse(Kind::Compound, target, &Nodegroups::default()).unwrap();
    Query { states, ..Query::new(target, want_f()) }
}

fn want_f() -> Want {
    Want { functions: vec!["f".parse().unwrap()], ..Want::default() }
}

/// A host that remembers.
fn host(id: &str, phase: Phase, grains: Value) -> (HostId, Published) {
    let grains = serde_json::from_value(grains).unwrap();
    (id.parse().unwrap(), Published { grains, phase, remembers: true, ..Published::default() })
}

fn ids(found: &Found) -> Vec<&str> {
    found.hosts.iter().map(|(id, _)| id.as_str()).collect()
}
