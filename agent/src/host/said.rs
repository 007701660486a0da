//! The files and the reports in one form, so that an edit of the first can be recognised in the second.

use std::collections::BTreeMap;

use consul_mine_layout::FunctionName;
use consul_mine_target::Grains;
use serde_json::json;

use crate::files::{Files, MineOptions};
use crate::state::{Given, Said, Saved};

/// Puts `files` in place of the saved ones, and notes what the edit took out.
pub fn take_files(saved: &mut Saved, files: Files, edited_ms: u64) {
    let (before, edits) = (&saved.files, &mut saved.edits);
    edits.grains.note(&grains_in(before), &grains_in(&files), &Said::new(), edited_ms);

    let reported = functions(&saved.minion_functions);
    let mut defined = functions_in(before);
    if files.minion.mine_disabled && !before.minion.mine_disabled {
        // Switching the mine off takes out the functions from pillar too.
        defined = reported.clone().into_iter().chain(defined).collect();
    }
    // With no files to compare with, nothing is known to have been edited.
    let shadowed = if *before == Files::default() { Said::new() } else { reported };
    edits.functions.note(&defined, &functions_in(&files), &shadowed, edited_ms);

    let (were, are) = (options(&before.minion.options), options(&files.minion.options));
    edits.options.note(&were, &are, &Said::new(), edited_ms);
    saved.files = files;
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
