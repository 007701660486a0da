//! How large a target may be. Each term is tried on each host, so these bound a query's time and memory.

/// Terms of a compound, and patterns of a glob with commas. The ids of a list do not count.
pub const MAX_TERMS: usize = 2000;
pub const MAX_REGEXES: usize = 256;
pub const MAX_REGEX_SOURCE_BYTES: usize = 1 << 20;
/// What one regular expression may compile to, and what all of a target's may.
const REGEX_BYTES: usize = 8 << 20;
const ALL_REGEX_BYTES: usize = 48 << 20;
/// One glob of ids, or one grain term with a glob.
const MAX_GLOB_BYTES: usize = 4096;
const ALL_GLOB_BYTES: usize = 256 << 10;

/// What the terms of one target may still take.
pub struct Budget {
    /// What each regular expression may compile to.
    pub regex_bytes: usize,
    glob_bytes: usize,
}

impl Budget {
    pub fn new(regexes: usize) -> Self {
        Self { regex_bytes: REGEX_BYTES.min(ALL_REGEX_BYTES / regexes.max(1)), glob_bytes: ALL_GLOB_BYTES }
    }

    pub fn spend_on_glob(&mut self, text: &str) -> Result<(), String> {
        if text.len() > MAX_GLOB_BYTES {
            return Err(format!("a glob or a grain term may have {MAX_GLOB_BYTES} bytes at most"));
        }
        let left = self.glob_bytes.checked_sub(text.len());
        self.glob_bytes = left.ok_or_else(|| {
            format!("the globs and grain terms of a target may have {ALL_GLOB_BYTES} bytes in all")
        })?;
        Ok(())
    }
}
