//! Tallies every key of the mine, and says what is wrong with them. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_cli::format_time;
use consul_mine_client::Entry;
use consul_mine_layout::{Column, FORMAT, FunctionName, HostRecord, Prefix};
use serde_json::Value;

use super::Check;

/// How many examples a finding names.
const EXAMPLES: usize = 5;

#[derive(Default)]
pub struct Survey {
    pub functions: BTreeSet<FunctionName>,
    hosts: usize,
    versions: BTreeMap<String, usize>,
    unheld: Vec<String>,
    corrupt: Vec<String>,
    newer: BTreeSet<String>,
    unindexed: Vec<String>,
    failing: Vec<String>,
}

impl Survey {
    pub fn add(&mut self, entry: &Entry, prefix: &Prefix) {
        let Some((column, id)) = prefix.parse_key(&entry.key) else { return };
        if entry.session.is_none_or(str::is_empty) {
            return self.unheld.push(entry.key.to_string());
        }
        self.hosts += usize::from(column == Column::Hosts);
        if entry.flags > FORMAT {
            self.newer.insert(format!("{id} (format {})", entry.flags));
            return;
        }
        match column {
            Column::Hosts => match HostRecord::parse(&entry.value()) {
                Ok(record) => self.add_record(id.as_str(), record),
                Err(why) => self.corrupt.push(format!("{} ({why})", entry.key)),
            },
            Column::Grains | Column::Data(_) if serde_json::from_slice::<Value>(&entry.value()).is_err() => {
                self.corrupt.push(entry.key.to_string());
            }
            Column::Unindexed => self.unindexed.push(id.to_string()),
            _ => {}
        }
    }

    fn add_record(&mut self, id: &str, record: HostRecord) {
        *self.versions.entry(record.agent).or_default() += 1;
        for (name, health) in record.functions {
            self.failing.extend(
                health.failing_since.map(|since| format!("{name} on {id} since {}", format_time(since))),
            );
            self.functions.insert(name);
        }
    }

    pub fn checks(&self, prefix: &Prefix) -> Vec<Check> {
        let hosts = match self.hosts {
            0 => Check::problem(
                "hosts",
                format!("no live host under {}", prefix.root()),
                "start an agent, or check --prefix",
            ),
            count => Check::ok("hosts", format!("{count} alive")),
        };
        let versions: Vec<_> =
            self.versions.iter().map(|(version, hosts)| format!("{version} on {hosts} host(s)")).collect();
        let versions = match versions.len() {
            0 | 1 => Check::ok("versions", versions.first().map_or("none to compare", String::as_str)),
            _ => Check::problem(
                "versions",
                format!("mixed: {}", versions.join(", ")),
                "finish the upgrade; `consul-mine hosts --out table` shows who runs what",
            ),
        };
        vec![
            hosts,
            listed(
                "sessions",
                "key(s) with no session",
                self.unheld.iter(),
                "readers ignore them, and they never expire: `consul kv delete` each",
            ),
            listed(
                "values",
                "unreadable key(s)",
                self.corrupt.iter(),
                "the agent repairs its keys within a minute; if it recurs, find what else writes there",
            ),
            listed(
                "index",
                "unindexed host(s)",
                self.unindexed.iter(),
                "they slow every grain query: renew their tokens' rules with `consul-mine-agent policy host`, or give them fewer grains",
            ),
            listed(
                "functions",
                "failing function(s)",
                self.failing.iter(),
                "`consul-mine-agent status` on that host gives the cause",
            ),
            versions,
            listed("format", "host(s) with a newer format", self.newer.iter(), "upgrade consul-mine here"),
        ]
    }
}

/// A check that passes if there is nothing to list.
fn listed<'a>(
    name: &'static str,
    what: &str,
    items: impl ExactSizeIterator<Item = &'a String>,
    fix: &str,
) -> Check {
    let count = items.len();
    if count == 0 {
        return Check::ok(name, format!("no {}", what.replace("(s)", "s")));
    }
    let examples: Vec<_> =
        items.take(EXAMPLES).map(String::as_str).chain((count > EXAMPLES).then_some("...")).collect();
    Check::problem(name, format!("{count} {what}: {}", examples.join(", ")), fix)
}
