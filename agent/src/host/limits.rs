//! How much one host may publish.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_layout::{Column, FunctionName};
use consul_mine_publish::{Content, check_names};
use serde_json::json;

const MAX_TOTAL_BYTES: usize = 16 << 20;
/// How much of the host's record its names may take. The rest is for its index keys.
const RECORD_BYTES_FOR_NAMES: usize = 384 << 10;

/// The names that a host has, and the size of each one's value.
#[derive(Default)]
pub struct Usage {
    sizes: BTreeMap<FunctionName, usize>,
    total: usize,
    /// Once one name is refused so are all later ones, which keeps a huge report quick to refuse.
    full: Option<String>,
}

impl Usage {
    /// Counts what the host has already, however much that is.
    pub fn count(&mut self, name: &FunctionName, size: usize) {
        let known = self.sizes.entry(name.clone()).or_default();
        self.total += size.saturating_sub(*known);
        *known = size.max(*known);
    }

    pub fn admit_name(&mut self, name: &FunctionName) -> Result<(), String> {
        if self.sizes.contains_key(name) {
            return Ok(());
        }
        if self.full.is_none() {
            self.full = check_names(self.sizes.keys().chain([name])).err();
        }
        self.full.clone().map_or(Ok(()), Err)
    }

    /// A value that is no larger than the one it replaces always fits.
    pub fn admit_value(&mut self, name: &FunctionName, size: usize) -> Result<(), String> {
        let before = self.sizes.get(name).copied().unwrap_or(0);
        self.total = grow(self.total, before, size)?;
        self.sizes.insert(name.clone(), size);
        Ok(())
    }
}

/// The host's total once a value of `before` bytes has `after`.
pub fn grow(total: usize, before: usize, after: usize) -> Result<usize, String> {
    match total - before + after {
        total if total > MAX_TOTAL_BYTES && after > before => Err(format!(
            "the host's values would be {total} bytes in all, over the limit of {} MiB",
            MAX_TOTAL_BYTES >> 20
        )),
        total => Ok(total),
    }
}

pub fn size(content: &Content) -> usize {
    if let Content::Value(bytes) = content { bytes.len() } else { 0 }
}

/// The names that would make the record too large for Consul, and so stop every change. Only a config file, or
/// state from before the limit on names, can have so many.
pub fn crowded_out<'a>(names: impl Iterator<Item = &'a FunctionName>) -> BTreeSet<FunctionName> {
    const PUNCTUATION: usize = 16;
    let mut used = 0;
    let overflow = names.skip_while(|&name| {
        used += json!(name).to_string().len() + Column::Data(name.clone()).to_string().len() + PUNCTUATION;
        used <= RECORD_BYTES_FOR_NAMES
    });
    overflow.cloned().collect()
}
