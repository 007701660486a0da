//! `--out table` and `--out lines`.

use consul_mine_cli::{format_time, printable};
use consul_mine_layout::HostRecord;
use serde_json::Value;

use crate::answer::{Answer, Shape};
use crate::read::{Host, Json};

/// One long value does not push the later columns of every row off the screen.
const MAX_PADDING: usize = 60;

pub fn lines(answer: &Answer) -> String {
    let values: Vec<Value> = match answer.request.shape {
        Shape::Hosts => answer.hosts.iter().map(|(id, _)| id.as_str().into()).collect(),
        Shape::Grains => {
            answer.hosts.iter().flat_map(|(_, host)| grains(host)).map(|(_, value)| value).collect()
        }
        _ => {
            answer.functions().flat_map(|(at, _)| answer.values(at)).map(|(_, value)| value.parse()).collect()
        }
    };
    values.iter().flat_map(members).map(|member| format!("{}\n", printable(&plain(member)))).collect()
}

pub fn answer_table(answer: &Answer) -> String {
    let hosts = answer.hosts.iter().map(|(id, host)| (id.to_string(), host));
    match answer.request.shape {
        Shape::Hosts => table(
            &["ID", "AGENT", "FUNCTIONS", "FAILING"],
            hosts.map(|(id, host)| host_row(id, host.record.as_deref())),
        ),
        Shape::Grains => {
            let rows = hosts.flat_map(|(id, host)| {
                grains(host).map(move |(name, value)| vec![id.clone(), name, cell(&value)])
            });
            table(&["ID", "GRAIN", "VALUE"], rows)
        }
        Shape::Function | Shape::Functions => {
            let header: Vec<_> =
                ["ID"].into_iter().chain(answer.functions().map(|(_, name)| name.as_str())).collect();
            let rows = hosts.map(|(id, host)| {
                let cells = answer
                    .functions()
                    .map(|(at, _)| host.value(at).map_or("-".into(), |value| cell(&value.parse())));
                [id].into_iter().chain(cells).collect()
            });
            table(&header, rows)
        }
    }
}

fn host_row(id: String, record: Option<&HostRecord>) -> Vec<String> {
    let Some(record) = record else { return vec![id, "?".into(), "?".into(), "?".into()] };
    let list = |items: Vec<String>| if items.is_empty() { "-".into() } else { items.join(", ") };
    let failing = record
        .functions
        .iter()
        .filter_map(|(name, health)| Some(format!("{name} since {}", format_time(health.failing_since?))));
    vec![
        id,
        record.agent.clone(),
        list(record.functions.keys().map(ToString::to_string).collect()),
        list(failing.collect()),
    ]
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

/// The members of a list. Anything else is its own only member.
pub(super) fn members(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub(super) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn grains(host: &Host) -> impl Iterator<Item = (String, Value)> + use<> {
    match host.grains.as_ref().map(Json::parse) {
        Some(Value::Object(grains)) => grains.into_iter(),
        _ => serde_json::Map::new().into_iter(),
    }
}
