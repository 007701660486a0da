//! What the minion's files used to say. No I/O.
//!
//! A running minion goes on reporting what it read at its start. A report that repeats what an edit took
//! out is therefore out of date, unless its process started after the edit.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Origin;

/// How many former values of one name are kept.
const KEPT: usize = 16;
/// The kernel dates a process in steps of 10 ms, and Salt takes longer than this to reach its config.
const START_UP_MS: u64 = 100;

/// For each name, the ways in which a minion could report what the files say.
pub type Said = BTreeMap<String, Vec<Value>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edits {
    pub grains: History,
    pub functions: History,
    pub options: History,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History(BTreeMap<String, Vec<Former>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Former {
    value: Value,
    /// When it was edited out, in milliseconds since 1970.
    until_ms: u64,
}

impl History {
    /// Takes note of an edit. What the minion had `reported` of a name is older than the edit too.
    pub fn note(&mut self, before: &Said, after: &Said, reported: &Said, at_ms: u64) {
        for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            if before.get(name) == after.get(name) {
                continue;
            }
            let formers = self.0.entry(name.clone()).or_default();
            for value in [before, reported].into_iter().filter_map(|said| said.get(name)).flatten() {
                formers.retain(|former| former.value != *value);
                formers.push(Former { value: value.clone(), until_ms: at_ms });
            }
            formers.retain(|former| !after.get(name).is_some_and(|now| now.contains(&former.value)));
            // The oldest stays, since a minion that was never restarted still has it.
            if formers.len() > KEPT {
                formers.drain(1..=formers.len() - KEPT);
            }
        }
        self.0.retain(|_, formers| !formers.is_empty());
    }

    pub fn is_outdated(&self, name: &str, reported: &Value, origin: &Origin) -> bool {
        let has_read = |former: &Former| {
            origin.process_started_ms.is_some_and(|started| started + START_UP_MS > former.until_ms)
        };
        self.0.get(name).into_iter().flatten().any(|former| former.value == *reported && !has_read(former))
    }

    /// Forgets the edits that no later report can be ignorant of, given one that has just come.
    pub fn settle(&mut self, reported: &Said, origin: &Origin, previous: &Origin) {
        let has_rebooted = origin.boot.as_ref().is_some_and(|boot| previous.is_before_boot(boot));
        self.0.retain(|name, formers| {
            if origin.process_started_ms.is_none() {
                // With no process to go by, a report that has moved on is the only sign of having read.
                let now = reported.get(name).map_or(&[][..], Vec::as_slice);
                return formers.iter().any(|former| now.contains(&former.value));
            }
            // One `salt-call` that has read an edit says nothing about the minion, but a reboot does.
            formers.retain(|former| !has_rebooted || former.until_ms > previous.made_ms);
            !formers.is_empty()
        });
    }
}
