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
struct Counts {
    hosts: usize,
    failing: usize,
}

pub async fn run(context: &Context, target: Target) -> Result<(), Failure> {
    let found = read_records(context, target, States::Up).await?;
    let mut by_name = BTreeMap::<&FunctionName, Counts>::new();
    for record in found.hosts.iter().filter_map(|(_, host)| host.record.as_deref()) {
        for (name, health) in &record.functions {
            let counts = by_name.entry(name).or_default();
            if record.publishes(name) && !health.denied {
                counts.hosts += 1;
            }
            if health.failing_since.is_some() {
                counts.failing += 1;
            }
        }
    }
    let hosts: BTreeMap<_, _> = by_name.iter().map(|(name, counts)| (name, counts.hosts)).collect();
    let rows = by_name
        .iter()
        .map(|(name, counts)| vec![name.to_string(), counts.hosts.to_string(), counts.failing.to_string()]);
    let text = match context.common.out.unwrap_or(Form::Json) {
        Form::Lines => by_name.keys().map(|name| format!("{}\n", printable(name.as_str()))).collect(),
        form => {
            output::render_other(form, &hosts, || output::table(&["FUNCTION", "HOSTS", "FAILING"], rows))?
        }
    };
    print(&text).map(drop)
}
