//! Looks over every key of the mine. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_cli::format_time;
use consul_mine_client::Entry;
use consul_mine_layout::{Column, FORMAT, FunctionName, HostId, HostRecord, Lasting, Manifest, Prefix};
use consul_mine_read::Session;
use serde_json::Value;

/// Takes the records first.
#[derive(Default)]
pub struct Survey {
    pub versions: BTreeMap<String, usize>,
    pub unheld: Vec<String>,
    pub corrupt: Vec<String>,
    pub newer: BTreeSet<String>,
    pub unindexed: Vec<String>,
    pub failing: Vec<String>,
    functions: BTreeSet<FunctionName>,
    /// The parts of the index that a record names, and in which no key was found.
    missing_index: BTreeSet<Column>,
}

impl Survey {
    pub fn add(&mut self, entry: &Entry, prefix: &Prefix) {
        if let Some((column, id)) = prefix.parse_key(&entry.key) {
            self.add_live(entry, &column, id);
        } else if let Some((lasting, id)) = prefix.parse_lasting_key(&entry.key) {
            self.add_lasting(entry, &lasting, &id);
        }
    }

    /// The folders that may look empty only because the token may not read them.
    pub fn folders_to_probe(&self, prefix: &Prefix) -> Vec<String> {
        let data = self.functions.iter().cloned().map(Column::Data);
        data.chain(self.missing_index.iter().cloned()).map(|column| prefix.folder(&column)).collect()
    }

    fn add_live(&mut self, entry: &Entry, column: &Column, id: HostId) {
        if Session::of(entry).is_none() {
            return self.unheld.push(entry.key.to_string());
        }
        if self.note_if_newer(entry, &id) {
            return;
        }
        match column {
            Column::Hosts => {
                if let Some(record) = self.parse(entry, HostRecord::parse) {
                    self.add_record(&id, record);
                }
            }
            Column::Grains | Column::Data(_) => self.check_json(entry),
            Column::Unindexed => self.unindexed.push(id.to_string()),
            Column::Index(_) => _ = self.missing_index.remove(column),
            Column::Restricted(_) | Column::Settled | Column::Returned => {}
        }
    }

    fn add_record(&mut self, id: &HostId, record: HostRecord) {
        *self.versions.entry(record.agent).or_default() += 1;
        let columns = record.keys.iter().filter_map(|key| Column::parse(key));
        self.missing_index.extend(columns.filter(|column| matches!(column, Column::Index(_))));
        for (name, health) in record.functions {
            if let Some(since) = health.failing_since {
                let cause = if health.denied { " (its token may not write it)" } else { "" };
                self.failing.push(format!("{name} on {id} since {}{cause}", format_time(since)));
            }
            self.functions.insert(name);
        }
    }

    fn add_lasting(&mut self, entry: &Entry, lasting: &Lasting, id: &HostId) {
        if self.note_if_newer(entry, id) {
            return;
        }
        match lasting {
            Lasting::Manifest => _ = self.parse(entry, Manifest::parse),
            Lasting::Copy(Column::Grains | Column::Data(_)) => self.check_json(entry),
            _ => {}
        }
    }

    fn note_if_newer(&mut self, entry: &Entry, id: &HostId) -> bool {
        let is_newer = entry.flags > FORMAT;
        if is_newer {
            self.newer.insert(format!("{id} (format {})", entry.flags));
        }
        is_newer
    }

    fn parse<T>(&mut self, entry: &Entry, parse: fn(&[u8]) -> Result<T, String>) -> Option<T> {
        let parsed = entry.decode().map_err(|error| error.to_string()).and_then(|value| parse(&value));
        parsed.inspect_err(|why| self.corrupt.push(format!("{} ({why})", entry.key))).ok()
    }

    fn check_json(&mut self, entry: &Entry) {
        if !entry.decode().is_ok_and(|value| serde_json::from_slice::<Value>(&value).is_ok()) {
            self.corrupt.push(entry.key.to_string());
        }
    }
}
