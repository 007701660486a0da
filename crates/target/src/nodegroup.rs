//! Nodegroups: named targets that expand into the words of a compound one.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::compound::{OPERATORS, Word};
use crate::{Error, python};

const MAX_DEPTH: usize = 32;
/// Groups that each name another twice would otherwise double at every level.
const MAX_WORDS: usize = 100_000;

/// Salt's `nodegroups` setting: a compound target, or a list of its words, by name.
pub type Nodegroups = BTreeMap<String, Value>;

/// For serde's `deserialize_with`. Salt takes a mapping, and also a list of mappings.
pub fn read_nodegroups<'de, D: Deserializer<'de>>(from: D) -> Result<Nodegroups, D::Error> {
    let parts = match Value::deserialize(from)? {
        Value::Null => Vec::new(),
        Value::Array(parts) => parts,
        mapping => vec![mapping],
    };
    let mut groups = Nodegroups::new();
    for part in parts {
        let Value::Object(part) = part else {
            return Err(D::Error::custom(
                "expected a mapping of names to targets, or a list of such mappings",
            ));
        };
        groups.extend(part);
    }
    Ok(groups)
}

/// The words of a compound target, with each `N@name` replaced.
pub(crate) fn expand_compound(source: &str, groups: &Nodegroups) -> Result<Vec<Word>, Error> {
    let mut expansion = Expansion { groups, open: Vec::new(), words: Vec::new() };
    let mut words = Vec::new();
    let mut position = 0;
    for text in source.split_whitespace() {
        let start = position + source[position..].find(text).unwrap_or_default();
        position = start + text.len();
        let done = expansion.words.len();
        expansion.word(text).map_err(|problem| Error::new(problem, source, start..position))?;
        words.extend(
            expansion.words[done..].iter().map(|text| Word { text: text.clone(), span: start..position }),
        );
    }
    Ok(words)
}

pub(crate) fn expand_name(name: &str, groups: &Nodegroups) -> Result<Vec<Word>, Error> {
    let mut expansion = Expansion { groups, open: Vec::new(), words: Vec::new() };
    expansion.group(name).map_err(|problem| Error::new(problem, name, 0..name.len()))?;
    Ok(expansion.words.into_iter().map(|text| Word { text, span: 0..name.len() }).collect())
}

struct Expansion<'a> {
    groups: &'a Nodegroups,
    /// The groups that are being expanded, outermost first.
    open: Vec<String>,
    words: Vec<String>,
}

impl Expansion<'_> {
    fn word(&mut self, word: &str) -> Result<(), String> {
        if let Some(name) = group_name(word) {
            return self.group(name);
        }
        if self.words.len() == MAX_WORDS {
            return Err(format!("the target has more than {MAX_WORDS} words"));
        }
        self.words.push(word.to_owned());
        Ok(())
    }

    fn group(&mut self, name: &str) -> Result<(), String> {
        if self.open.iter().any(|open| open == name) {
            return Err(format!("the nodegroup `{name}` includes itself"));
        }
        if self.open.len() == MAX_DEPTH {
            return Err(format!("nodegroups nest more than {MAX_DEPTH} deep"));
        }
        let words = self.definition(name)?;
        if let Some(term) = as_one_term(&words) {
            return self.word(&term);
        }
        // Salt pastes a group in bare, unless it includes another or is included by one.
        let enclose = !self.open.is_empty() || words.iter().any(|word| group_name(word).is_some());
        self.open.push(name.to_owned());
        let words = words.iter().map(String::as_str);
        for word in enclose.then_some("(").into_iter().chain(words).chain(enclose.then_some(")")) {
            self.word(word)?;
        }
        self.open.pop();
        Ok(())
    }

    fn definition(&self, name: &str) -> Result<Vec<String>, String> {
        match self.groups.get(name) {
            Some(Value::String(text)) => Ok(text.split_whitespace().map(str::to_owned).collect()),
            Some(Value::Array(words)) => {
                Ok(words.iter().map(|word| python::text(word).into_owned()).collect())
            }
            Some(_) => Err(format!("the nodegroup `{name}` is neither a text nor a list")),
            None => {
                Err(format!("no nodegroup is called `{name}`; define it under `nodegroups:` in the config"))
            }
        }
    }
}

fn group_name(word: &str) -> Option<&str> {
    word.strip_prefix("N@").filter(|name| !name.is_empty())
}

/// A group with no operator, `*` or `X@` is a list of ids, or a regular expression if it looks like one.
fn as_one_term(words: &[String]) -> Option<String> {
    let is_compound = |word: &String| {
        OPERATORS.contains(&word.as_str())
            || word.contains('*')
            || matches!(word.as_bytes(), [b'A'..=b'Z', b'@', ..])
    };
    if words.iter().any(is_compound) {
        return None;
    }
    let joined = words.join(",");
    let is_regex = joined.contains(['(', ')', '[', ']', '{', '}', '\\', '?']);
    // A lone comma is the list of nobody.
    Some(if is_regex {
        format!("E@{joined}")
    } else if words.is_empty() {
        "L@,".into()
    } else {
        format!("L@{joined}")
    })
}
