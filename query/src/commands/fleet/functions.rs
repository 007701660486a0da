//! `functions`: what is published, and by how many hosts.

use std::collections::BTreeMap;

use consul_mine_cli::{Failure, Kind, print};
use consul_mine_layout::FunctionName;
use consul_mine_read::{Query, Want};
use consul_mine_target::Target;

use crate::cli::{Context, warn_all};
use crate::output::{self, Form};

#[derive(Default)]
struct Tally {
    hosts: usize,
    failing: usize,
}

pub async fn run(context: &Context, target: Target) -> Result<(), Failure> {
    let common = &context.common;
    let found = context.read(&Query::new(target, Want { records: true, ..Want::default() })).await?;
    warn_all(&found.warnings);
    if found.hosts.len() < common.min_hosts {
        let message =
            format!("found {} live host(s), fewer than --min-hosts {}", found.hosts.len(), common.min_hosts);
        return Err(Failure::new(Kind::TooFew, message));
    }
    let mut tallies = BTreeMap::<&FunctionName, Tally>::new();
    for record in found.hosts.iter().filter_map(|(_, host)| host.record.as_deref()) {
        for (name, health) in &record.functions {
            let tally = tallies.entry(name).or_default();
            tally.hosts += usize::from(record.publishes(name));
            tally.failing += usize::from(health.failing_since.is_some());
        }
    }
    let counts: BTreeMap<_, _> = tallies.iter().map(|(name, tally)| (name, tally.hosts)).collect();
    let rows = tallies
        .iter()
        .map(|(name, tally)| vec![name.to_string(), tally.hosts.to_string(), tally.failing.to_string()]);
    let text = match common.out.unwrap_or(Form::Json) {
        Form::Lines => {
            tallies.keys().map(|name| format!("{}\n", consul_mine_cli::printable(name.as_str()))).collect()
        }
        form => {
            output::render_other(form, &counts, || output::table(&["FUNCTION", "HOSTS", "FAILING"], rows))?
        }
    };
    print(&text).map(drop)
}
