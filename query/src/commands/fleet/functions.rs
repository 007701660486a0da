//! `functions`: what is published, and by how many hosts.

use std::collections::BTreeMap;

use consul_mine_cli::{Failure, print, printable};
use consul_mine_layout::FunctionName;
use consul_mine_read::States;
use consul_mine_target::Target;

use super::read_records;
use crate::cli::Context;
use crate::output::{self, Form};

#[derive(Default)]
struct Tally {
    hosts: usize,
    failing: usize,
}

pub async fn run(context: &Context, target: Target) -> Result<(), Failure> {
    let found = read_records(context, target, States::Up).await?;
    let mut tallies = BTreeMap::<&FunctionName, Tally>::new();
    for record in found.hosts.iter().filter_map(|(_, host)| host.record.as_deref()) {
        for (name, health) in &record.functions {
            let tally = tallies.entry(name).or_default();
            if record.publishes(name) && !health.denied {
                tally.hosts += 1;
            }
            if health.failing_since.is_some() {
                tally.failing += 1;
            }
        }
    }
    let counts: BTreeMap<_, _> = tallies.iter().map(|(name, tally)| (name, tally.hosts)).collect();
    let rows = tallies
        .iter()
        .map(|(name, tally)| vec![name.to_string(), tally.hosts.to_string(), tally.failing.to_string()]);
    let text = match context.common.out.unwrap_or(Form::Json) {
        Form::Lines => tallies.keys().map(|name| format!("{}\n", printable(name.as_str()))).collect(),
        form => {
            output::render_other(form, &counts, || output::table(&["FUNCTION", "HOSTS", "FAILING"], rows))?
        }
    };
    print(&text).map(drop)
}
