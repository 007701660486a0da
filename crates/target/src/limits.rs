//! How large a target may be. Each term is tried on each host, so these bound a query's time and memory.

/// Terms of a compound, and patterns of a glob with commas. The ids of a list do not count.
pub const MAX_TERMS: usize = 2000;
pub const MAX_REGEXES: usize = 256;
pub const MAX_REGEX_SOURCE_BYTES: usize = 1 << 20;
/// What one regular expression may compile to, and what all of a target's may.
const REGEX_BYTES: usize = 8 << 20;
const ALL_REGEX_BYTES: usize = 48 << 20;

/// The share of each, in a target with this many regular expressions.
pub fn regex_bytes(regexes: usize) -> usize {
    REGEX_BYTES.min(ALL_REGEX_BYTES / regexes.max(1))
}
