//! `--out table`.

use std::collections::BTreeSet;

use consul_mine_cli::{format_time, printable};
use consul_mine_layout::{FunctionHealth, FunctionName};
use consul_mine_read::Host;
use serde_json::Value;

use super::value::{grains, members, plain};
use crate::answer::{Answer, Shape};

/// One long value does not push the later columns of every row off the screen.
const MAX_PADDING: usize = 60;
/// A host with more grains than this adds no columns, which every other row would have to fill.
const MAX_GRAINS_FOR_COLUMNS: usize = 500;
const NONE: &str = "-";
const UNKNOWN: &str = "?";

pub fn of_answer(answer: &Answer) -> String {
    match answer.shape {
        Shape::Hosts => of_hosts(answer, ["AGENT", "FUNCTIONS", "FAILING"], agent_cells),
        Shape::Grains => {
            let names = grain_names(answer);
            of_hosts(answer, names.iter().map(String::as_str), |host| {
                let grains = grains(host);
                names.iter().map(|name| grains.get(name).map_or(NONE.into(), cell)).collect()
            })
        }
        Shape::Function | Shape::Functions => {
            of_hosts(answer, answer.functions.iter().map(FunctionName::as_str), |host| {
                let values = (0..answer.functions.len()).map(|function| host.value(function));
                values.map(|value| value.map_or(NONE.into(), |value| cell(&value.parse()))).collect()
            })
        }
    }
}

/// A row for each host: its id, its datacenter and state where those were asked about, and then `cells`.
fn of_hosts<'a>(
    answer: &Answer,
    columns: impl IntoIterator<Item = &'a str>,
    cells: impl Fn(&Host) -> Vec<String>,
) -> String {
    let shows_datacenter = answer.hosts.iter().any(|(_, host)| host.datacenter.is_some());
    let mut header = vec!["ID"];
    if shows_datacenter {
        header.push("DATACENTER");
    }
    if answer.includes_down {
        header.push("STATE");
    }
    header.extend(columns);
    let rows = answer.hosts.iter().map(|(id, host)| {
        let mut row = vec![id.to_string()];
        if shows_datacenter {
            row.push(host.datacenter.as_deref().map_or(UNKNOWN.into(), ToString::to_string));
        }
        if answer.includes_down {
            row.push(
                host.details.as_ref().map_or(UNKNOWN.into(), |details| details.presence.state.to_string()),
            );
        }
        row.extend(cells(host));
        row
    });
    table(&header, rows)
}

/// Those that were asked for, in that order, or else all that any host has.
fn grain_names(answer: &Answer) -> Vec<String> {
    let present: BTreeSet<_> = answer
        .hosts
        .iter()
        .filter(|(_, host)| !adds_no_columns(answer, host))
        .flat_map(|(_, host)| grains(host))
        .map(|(name, _)| name)
        .collect();
    if answer.grain_paths.is_empty() {
        return present.into_iter().collect();
    }
    // A word with commas was a list of names, unless a host has a grain of that very name.
    answer.grain_paths.iter().filter(|path| !path.contains(',') || present.contains(*path)).cloned().collect()
}

pub fn adds_no_columns(answer: &Answer, host: &Host) -> bool {
    // No grain takes fewer than five characters, so most hosts need no parsing.
    let is_long = host.grains.as_ref().is_some_and(|json| json.as_str().len() > 5 * MAX_GRAINS_FOR_COLUMNS);
    is_long
        && answer.hosts.len() > 1
        && answer.grain_paths.is_empty()
        && grains(host).len() > MAX_GRAINS_FOR_COLUMNS
}

fn agent_cells(host: &Host) -> Vec<String> {
    let agent = host.details.as_ref().and_then(|details| details.presence.agent.as_ref());
    let (Some(agent), Some(functions)) = (agent, host.functions()) else { return vec![UNKNOWN.into(); 3] };
    let list = |items: Vec<String>| if items.is_empty() { NONE.into() } else { items.join(", ") };
    vec![
        agent.clone(),
        list(functions.keys().map(ToString::to_string).collect()),
        list(functions.iter().filter_map(|(name, health)| failure(name, health)).collect()),
    ]
}

fn failure(name: &FunctionName, health: &FunctionHealth) -> Option<String> {
    let cause = if health.denied { " (denied)" } else { "" };
    Some(format!("{name}{cause} since {}", format_time(health.failing_since?)))
}

pub fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows = [header.iter().map(ToString::to_string).collect()].into_iter().chain(rows);
    let rows: Vec<Vec<_>> =
        rows.map(|row| row.iter().map(|cell| printable(cell).into_owned()).collect()).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_PADDING)
    };
    let widths: Vec<_> = (0..header.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// A value for a table: text as it is, a list with commas, and the rest as JSON.
pub fn cell(value: &Value) -> String {
    match members(value) {
        [] => "[]".into(),
        members => members.iter().map(plain).collect::<Vec<_>>().join(", "),
    }
}
