//! The grain index: empty keys that let a reader decide a grain target without the host's grains.
//!
//! A key `index/<path>/<text>/<id>` states one fact: at that path in the host's grains stands a scalar,
//! a list member or a mapping key which Python prints, in lower case, as that text. For a grain that
//! fits, the facts decide every [`Lookup`] exactly. A grain that does not fit has one marker instead.

mod builtin;

use std::collections::BTreeSet;

use consul_mine_target::{GrainTest, Grains, Lookup, Pattern, Runaway, python_text};
use serde_json::Value;

use crate::Column;
use crate::escape::{escape, escape_start, unescape};

/// Stands for the value in a marker key. No text escapes to it.
const MARKER: &str = "==";
const MAX_TEXT_BYTES: usize = 128;
const MAX_DEPTH: usize = 4;
const MAX_FACTS_PER_GRAIN: usize = 64;
const MAX_KEYS_PER_HOST: usize = 512;
/// The host's record names every key, and has to stay small.
const MAX_BYTES_PER_HOST: usize = 64 * 1024;

/// A host's index keys. `None` when there would be too many, and the host has to be unindexed.
///
/// `withheld` has the `a:b` paths that were taken out of the grains. The facts of what is left of a grain would
/// decide a term wrongly, so it gets the marker.
pub fn columns(grains: &Grains, withheld: &[String]) -> Option<BTreeSet<Column>> {
    let partial: BTreeSet<_> =
        withheld.iter().filter_map(|path| path.split(':').next()).filter(|name| is_indexed(name)).collect();
    let mut columns: BTreeSet<_> = partial.iter().map(|name| Column::Index(marker(name))).collect();
    for (name, value) in
        grains.iter().filter(|(name, _)| is_indexed(name) && !partial.contains(name.as_str()))
    {
        let mut facts = BTreeSet::new();
        match add_facts(name, value, 1, &mut facts) {
            Some(()) => columns.extend(facts),
            None => columns.extend([Column::Index(marker(name))]),
        }
    }
    let bytes: usize = columns.iter().map(|column| column.to_string().len()).sum();
    (columns.len() <= MAX_KEYS_PER_HOST && bytes <= MAX_BYTES_PER_HOST).then_some(columns)
}

/// The fact of the hint that repeats an index key, if it has one. Built-in grains have none: most hosts share
/// their values, so hints would narrow a search little, and they would be most of a host's hints.
pub fn hint(column: &Column) -> Option<&str> {
    match column {
        Column::Index(fact) if is_hinted(fact) => Some(fact),
        _ => None,
    }
}

/// The `a:b` path of the grain that an index key is about.
pub fn path_of(column: &Column) -> Option<String> {
    let Column::Index(fact) = column else { return None };
    unescape(fact.split_once('/')?.0).map(Into::into)
}

fn is_hinted(fact: &str) -> bool {
    !fact.split_once('/').is_some_and(|(path, _)| builtin::INDEXED.contains(&path))
}

fn is_indexed(grain: &str) -> bool {
    grain.len() <= MAX_TEXT_BYTES && !grain.contains(':') && !builtin::is_unindexed(grain)
}

fn marker(grain: &str) -> String {
    format!("{}/{MARKER}", escape(grain))
}

/// `None` when the value does not fit.
fn add_facts(path: &str, value: &Value, depth: usize, facts: &mut BTreeSet<Column>) -> Option<()> {
    match value {
        // Salt also compares a key with the pattern as plain text, which a fact cannot answer for a key
        // that does not match itself.
        Value::Object(map) => map.iter().try_for_each(|(key, inner)| {
            if depth == MAX_DEPTH
                || key.contains(['[', ']', '*', '?', '+', '(', ')', '{', '}', '|', '^', '$', '\\'])
            {
                return None;
            }
            add_fact(path, key, facts)?;
            // No path leads through a key with a colon.
            if key.contains(':') {
                Some(())
            } else {
                add_facts(&format!("{path}:{key}"), inner, depth + 1, facts)
            }
        }),
        Value::Array(members) => members.iter().try_for_each(|member| match member {
            Value::Array(_) | Value::Object(_) => None,
            scalar => add_fact(path, &python_text(scalar), facts),
        }),
        scalar => add_fact(path, &python_text(scalar), facts),
    }
}

fn add_fact(path: &str, text: &str, facts: &mut BTreeSet<Column>) -> Option<()> {
    if text.len() > MAX_TEXT_BYTES {
        return None;
    }
    facts.insert(Column::Index(format!("{}/{}", escape(path), escape(&text.to_lowercase()))));
    (facts.len() <= MAX_FACTS_PER_GRAIN).then_some(())
}

/// How the index decides one grain term. Its parts are relative to `index/`.
#[derive(Debug)]
pub struct Search<'a> {
    /// The folder of the hosts whose grain did not fit.
    marker: String,
    /// Escaped paths, each with the pattern that a fact there has to match.
    lookups: Vec<(String, &'a Pattern)>,
}

/// What one index key says about a [`Search`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Match,
    /// Only the host's grains can tell.
    SeeGrains,
}

impl<'a> Search<'a> {
    /// `None` when the index cannot decide the term.
    pub fn new(test: &'a GrainTest) -> Option<Self> {
        let grain = test.grain().filter(|grain| is_indexed(grain))?;
        let lookup = |Lookup { path, pattern }| (escape(&path.join(":")), pattern);
        let lookups = test.lookups()?.into_iter().map(lookup).collect();
        Some(Self { marker: marker(grain), lookups })
    }

    /// Whether hints decide the term, as index keys do.
    pub fn is_hinted(&self) -> bool {
        is_hinted(&self.marker)
    }

    /// The starts of all keys that bear on the term, for the hosts whose escaped ids start with `id`.
    pub fn key_starts(&self, id: &str) -> Vec<String> {
        let facts = self.lookups.iter().map(|(path, pattern)| {
            if pattern.is_literal() {
                format!("{path}/{}/{id}", escape(pattern.prefix()))
            } else {
                format!("{path}/{}", escape_start(pattern.prefix()))
            }
        });
        facts.chain([format!("{}/{id}", self.marker)]).collect()
    }

    /// The folders of those keys, without their values.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.lookups.iter().map(|(path, _)| path.as_str()).chain(self.marker.split('/').next())
    }

    /// Weighs the keys of one [`Column::Index`].
    pub fn weigh(&self, fact: &str) -> Result<Option<Evidence>, Runaway> {
        if fact == self.marker {
            return Ok(Some(Evidence::SeeGrains));
        }
        let Some((path, text)) = fact.split_once('/') else { return Ok(None) };
        let Some(text) = unescape(text) else { return Ok(None) };
        for (_, pattern) in self.lookups.iter().filter(|(own, _)| own == path) {
            if pattern.matches(&text)? {
                return Ok(Some(Evidence::Match));
            }
        }
        Ok(None)
    }
}
