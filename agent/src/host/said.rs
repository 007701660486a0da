//! The files and the reports in one form, so that an edit of the first can be recognised in the second.

use std::collections::BTreeMap;

use consul_mine_layout::FunctionName;
use consul_mine_target::Grains;
use serde_json::json;

use crate::config::Definition;
use crate::files::{Files, MineOptions};
use crate::state::{Given, Origin, Payload, Said, Saved};

/// Switching the mine off outdates every function that was reported, those from pillar too.
pub const MINE_ENABLED: &str = "mine_enabled";

/// Puts `files` in place of the saved ones, and notes what the edit took out.
pub fn take_files(saved: &mut Saved, files: Files, edited_ms: u64) {
    let (before, edits) = (&saved.files, &mut saved.edits);
    let is_first_reading = *before == Files::default();
    edits.grains.note(&grains_in(before), &grains_in(&files), &Said::new(), edited_ms);
    // A mine that was off before anything was reported has not been switched off.
    if !is_first_reading || !saved.minion_functions.is_empty() {
        edits.options.note(&options_in(before), &options_in(&files), &Said::new(), edited_ms);
    }

    // Where a report cannot be held against the files, what it said at the time of the edit is the old one.
    let mut reported = functions(&saved.minion_functions);
    for (name, given) in &saved.minion_functions {
        let written = before.minion.enabled_function(name);
        if is_first_reading || is_comparable(written, given, &saved.reported.functions_origin) {
            reported.remove(name.as_str());
        }
    }
    edits.functions.note(&functions_in(before), &functions_in(&files), &reported, edited_ms);
    saved.files = files;
}

/// Whether a report of the `written` definition would have its digest. A hand-made report or a marker may leave
/// the arguments out, the first release saved no digest, and a minion resolves `sdb://` first.
pub fn is_comparable(written: Option<&Definition>, given: &Given, origin: &Origin) -> bool {
    origin.process_started_ms.is_some()
        && given.payload != Payload::Restricted
        && given.digest.is_some()
        && !written.is_some_and(|written| written.call.has_sdb_address())
}

pub fn grains(grains: &Grains) -> Said {
    grains.iter().map(|(name, value)| (name.clone(), vec![value.clone()])).collect()
}

pub fn functions(reported: &BTreeMap<FunctionName, Given>) -> Said {
    reported.iter().map(|(name, given)| (name.to_string(), vec![json!(given.digest)])).collect()
}

pub fn options(MineOptions { remember, master_only }: &MineOptions) -> Said {
    let all = [("remember", json!(remember)), ("master_only", json!(master_only))];
    all.into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.into(), vec![value]))
        .collect()
}

fn options_in(files: &Files) -> Said {
    let mut said = options(&files.minion.options);
    if !files.minion.mine_disabled {
        said.insert(MINE_ENABLED.into(), vec![json!(true)]);
    }
    said
}

fn grains_in(files: &Files) -> Said {
    let mut said = grains(&files.minion_grains.written.grains);
    for (name, value) in &files.minion_grains.other_reading {
        said.entry(name.clone()).or_default().push(value.clone());
    }
    said.extend(grains(&files.minion.grains.grains));
    said
}

fn functions_in(files: &Files) -> Said {
    let defined = files.minion.enabled_functions();
    defined.map(|(name, definition)| (name.to_string(), vec![json!(definition.digest())])).collect()
}
