//! What a host may have. Within these limits, its record and its manifest fit in one transaction.

use std::collections::BTreeSet;

use consul_mine_layout::FunctionName;
use consul_mine_layout::escape::escape;
use serde_json::{Value, json};

pub const MAX_FUNCTIONS: usize = 1000;
/// For the reason that a host gives for being out.
pub const MAX_REASON_BYTES: usize = 1024;
/// For the names of all functions together.
const MAX_NAME_BYTES: usize = 24 * 1024;
/// For the list of withheld grains.
const MAX_WITHHELD_BYTES: usize = 8 * 1024;

/// For each list of what a host no longer publishes.
const MAX_LISTED_BYTES: usize = 1024;

/// Whether one host may have functions of all these names.
pub fn check_names<'a>(names: impl IntoIterator<Item = &'a FunctionName>) -> Result<(), String> {
    let names: BTreeSet<_> = names.into_iter().collect();
    if names.len() > MAX_FUNCTIONS {
        return Err(format!("the host would have {} names, over the limit of {MAX_FUNCTIONS}", names.len()));
    }
    let bytes: usize = names.into_iter().map(stored_bytes).sum();
    if bytes > MAX_NAME_BYTES {
        return Err(format!(
            "the host's names would take {bytes} bytes in all, over the limit of {MAX_NAME_BYTES} (24 KiB)"
        ));
    }
    Ok(())
}

/// A name is stored both in keys and in JSON. The longer spelling counts.
fn stored_bytes(name: &FunctionName) -> usize {
    let in_json = Value::from(name.as_str()).to_string().len() - r#""""#.len();
    in_json.max(escape(name.as_str()).len())
}

/// The paths of the withheld grains, as they are stored. Too long a list names only the top-level grains,
/// which sends more terms to the master and answers none wrongly.
pub(crate) fn fit_withheld(paths: &[String]) -> Result<Vec<String>, String> {
    let whole: BTreeSet<_> = paths.iter().map(String::as_str).collect();
    let top_level: BTreeSet<_> = paths.iter().filter_map(|path| path.split(':').next()).collect();
    match [whole, top_level].into_iter().find(|paths| json!(paths).to_string().len() <= MAX_WITHHELD_BYTES) {
        Some(paths) => Ok(paths.into_iter().map(str::to_owned).collect()),
        None => Err(format!("the names of the secret ones take over {MAX_WITHHELD_BYTES} bytes (8 KiB)")),
    }
}

/// As many of the names as a record has room for.
pub(crate) fn fit_listed(names: &[String]) -> Vec<String> {
    let mut bytes = 0;
    let fits = |name: &&String| {
        bytes += json!(name).to_string().len();
        bytes <= MAX_LISTED_BYTES
    };
    names.iter().take_while(fits).cloned().collect()
}
