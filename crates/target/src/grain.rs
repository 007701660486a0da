//! Grain targets, such as `cloud:zone:ams-*`.
//!
//! A value may hold the delimiter too, so a target has one reading for each delimiter in it: a path
//! before, a pattern after. It matches when any reading does.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::path::{grain_at_steps, other_spelling};
use crate::pattern::any;
use crate::{Glob, Grains, Pattern, Runaway, python};

/// Bounds the readings, which multiply with the depth of the grains.
const MAX_DELIMITERS: usize = 24;

#[derive(Debug)]
pub struct GrainTest {
    text: String,
    delimiter: char,
    is_regex: bool,
    /// Every tail of `text` that may serve as a pattern, by its length. A tail that is no valid
    /// regular expression is left out, and matches nothing.
    patterns: BTreeMap<usize, Pattern>,
}

/// One reading of a target: some scalar, list member or mapping key at `path` matches `pattern`.
#[derive(Debug)]
pub struct Lookup<'a> {
    pub path: Vec<&'a str>,
    pub pattern: &'a Pattern,
}

impl GrainTest {
    /// With `regex_bytes`, the value is a regular expression, which may compile to about that size.
    pub(crate) fn new(text: &str, delimiter: char, regex_bytes: Option<usize>) -> Result<Self, String> {
        let Some((_, mut value)) = text.split_once(delimiter) else {
            return Err(format!("a grain target is NAME{delimiter}VALUE, and this has no `{delimiter}`"));
        };
        let tails: Vec<_> =
            text.match_indices([delimiter, ':']).map(|(at, d)| &text[at + d.len()..]).collect();
        if tails.len() > MAX_DELIMITERS {
            return Err(format!("a grain target may hold {MAX_DELIMITERS} delimiters at most"));
        }
        let compile = |source: &str| {
            let source = python::lower(source);
            match regex_bytes {
                Some(bytes) => Pattern::regex(&source, bytes / tails.len()),
                None => Ok(Pattern::Glob(Glob::new(&source))),
            }
        };
        while let Some(after_wildcard) = value.strip_prefix("*:") {
            value = after_wildcard;
        }
        let mut patterns = BTreeMap::from([(value.len(), compile(value)?)]);
        let whole = text.starts_with('*').then_some(text);
        for tail in tails.iter().copied().chain(whole).filter(|tail| tail.len() != value.len()) {
            patterns.extend(compile(tail).map(|pattern| (tail.len(), pattern)));
        }
        Ok(Self { text: text.to_owned(), delimiter, is_regex: regex_bytes.is_some(), patterns })
    }

    /// The words of the target that may name a grain or a key in one.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let (names, _) = self.text.rsplit_once(self.delimiter).unwrap_or_default();
        names.split(self.delimiter)
    }

    /// The top-level grain that decides the match, unless a wildcard lets any grain decide it.
    pub fn grain(&self) -> Option<&str> {
        self.names().next().filter(|name| *name != "*" && other_spelling(name).is_none())
    }

    /// The deepest value on the target's path, with the path to it.
    pub fn subject<'g>(&self, grains: &'g Grains) -> Option<(&str, &'g Value)> {
        readings(&self.text, self.delimiter)
            .find_map(|(path, _)| Some((path, grain_at_steps(grains, path.split(self.delimiter))?)))
    }

    pub fn matches(&self, grains: &Grains) -> Result<bool, Runaway> {
        self.in_tree(grains, &self.text, self.delimiter)
    }

    /// The readings of the target, if they say all there is to say about a grain made of mappings with
    /// plain keys, flat lists and scalars. A list position or a `*` in the path says more.
    pub fn lookups(&self) -> Option<Vec<Lookup<'_>>> {
        let mut found = Vec::new();
        self.add_lookups(&[], &self.text, self.delimiter, &mut found)?;
        Some(found)
    }

    fn add_lookups<'a>(
        &'a self,
        above: &[&'a str],
        text: &'a str,
        delimiter: char,
        found: &mut Vec<Lookup<'a>>,
    ) -> Option<()> {
        for (path, tail) in readings(text, delimiter) {
            let path: Vec<_> = above.iter().copied().chain(path.split(delimiter)).collect();
            let is_plain =
                |step: &&str| *step != "*" && !step.contains(':') && other_spelling(step).is_none();
            let has_position = path[1..].iter().any(|step| python::int(step).is_some());
            if !path.iter().all(is_plain) || has_position || (self.is_regex && tail == "*") {
                return None;
            }
            if delimiter != ':' {
                self.add_lookups(&path, tail, ':', found)?;
            }
            found.extend(self.patterns.get(&tail.len()).map(|pattern| Lookup { path, pattern }));
        }
        Some(())
    }

    fn in_tree(&self, tree: &Grains, text: &str, delimiter: char) -> Result<bool, Runaway> {
        any(readings(text, delimiter), |(path, tail)| {
            if path == "*" {
                return Ok(!tree.is_empty() && self.in_mapping(tree, text)?);
            }
            match grain_at_steps(tree, path.split(delimiter)) {
                None => Ok(false),
                Some(Value::Object(map)) => Ok(!map.is_empty() && self.in_mapping(map, tail)?),
                Some(Value::Array(members)) => any(members, |member| match member {
                    Value::Object(map) if self.in_mapping(map, tail)? => Ok(true),
                    _ => self.is_value(member, tail),
                }),
                Some(scalar) => self.is_value(scalar, tail),
            }
        })
    }

    /// A mapping matches by a key or by a deeper path, and after `*:` by any of its values too.
    fn in_mapping(&self, map: &Grains, tail: &str) -> Result<bool, Runaway> {
        let (any_value, tail) = tail.strip_prefix("*:").map_or((false, tail), |rest| (true, rest));
        // Below the first mapping, Salt goes back to its default delimiter.
        if tail == "*"
            || map.contains_key(tail)
            || any(map.keys(), |key| self.is_text(key, tail))?
            || self.in_tree(map, tail, ':')?
        {
            return Ok(true);
        }
        Ok(any_value
            && any(map.values(), |value| match value {
                Value::Object(inner) => self.in_mapping(inner, tail),
                Value::Array(members) => any(members, |member| self.is_value(member, tail)),
                scalar => self.is_value(scalar, tail),
            })?)
    }

    fn is_value(&self, value: &Value, tail: &str) -> Result<bool, Runaway> {
        self.is_text(&python::text(value), tail)
    }

    fn is_text(&self, text: &str, tail: &str) -> Result<bool, Runaway> {
        self.patterns.get(&tail.len()).map_or(Ok(false), |pattern| pattern.matches(&python::lower(text)))
    }
}

/// Each way to cut `text` into a path and a pattern, longest path first.
fn readings(text: &str, delimiter: char) -> impl Iterator<Item = (&str, &str)> {
    text.rmatch_indices(delimiter).map(|(at, cut)| (&text[..at], &text[at + cut.len()..]))
}
