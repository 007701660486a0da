//! Salt's rules for collections: merges, duplicate keys, and keys that are not text.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;

use crate::Error;
use crate::error::shown;
use crate::node::{Entry, Kind, Node};

pub(crate) fn list(items: Vec<Rc<Node>>) -> Result<Kind, Error> {
    items.iter().try_for_each(|item| check_value(item))?;
    Ok(Kind::List(items))
}

/// Makes a mapping of keys and values that alternate.
pub(crate) fn mapping(children: Vec<Rc<Node>>) -> Result<Kind, Error> {
    let (mut entries, mut merged) = (Vec::new(), Vec::new());
    for [key, value] in children.as_chunks().0 {
        if key.is_bare("<<") {
            merged.extend(merge_sources(key, value)?.into_iter().flatten());
        } else {
            check_value(value)?;
            entries.push(Entry { name: name(key)?, key: key.clone(), value: value.clone() });
        }
    }
    // A mapping's own keys beat merged ones, but to Salt two merged mappings that share a key conflict.
    let own: HashSet<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    entries.extend(merged.into_iter().filter(|entry| !own.contains(&entry.name)).cloned());
    check_distinct(&entries)?;
    Ok(Kind::Mapping(entries))
}

/// These two are operators in YAML 1.1, and Salt refuses a file that has one as a value.
fn check_value(node: &Node) -> Result<(), Error> {
    match ["=", "<<"].into_iter().find(|word| node.is_bare(word)) {
        Some(word) => Err(Error::at(node.line, format!("`{word}` as a value needs quotes"))),
        None => Ok(()),
    }
}

fn merge_sources<'a>(key: &Node, value: &'a Rc<Node>) -> Result<Vec<&'a [Entry]>, Error> {
    let sources = match &value.kind {
        Kind::List(items) => items,
        _ => std::slice::from_ref(value),
    };
    let entries = |source: &'a Rc<Node>| match &source.kind {
        Kind::Mapping(entries) => Ok(entries.as_slice()),
        _ => Err(Error::at(key.line, "`<<` takes a mapping or a list of mappings")),
    };
    sources.iter().map(entries).collect()
}

fn name(key: &Node) -> Result<String, Error> {
    match &key.kind {
        _ if key.is_bare("") => Err(Error::at(key.line, "a colon has no key before it")),
        Kind::Scalar { value: Value::String(text), .. } => Ok(text.clone()),
        Kind::Scalar { value, .. } => Ok(value.to_string()),
        _ => Err(Error::at(key.line, "a list or mapping cannot be a key; is this an unrendered template?")),
    }
}

/// Keys must differ both in JSON, where `1` is `"1"`, and in Python, where `1` is `1.0` and `true`.
fn check_distinct(entries: &[Entry]) -> Result<(), Error> {
    let (mut names, mut numbers) = (HashMap::new(), HashMap::new());
    for Entry { name, key, .. } in entries {
        let number = match &key.kind {
            Kind::Scalar { value: Value::Bool(truth), .. } => Some(if *truth { "1" } else { "0" }),
            Kind::Scalar { value: Value::Number(_), .. } => Some(name.strip_suffix(".0").unwrap_or(name)),
            _ => None,
        };
        if let Some(other) = names.insert(name, key.line).or_else(|| numbers.insert(number?, key.line)) {
            let cause = format!("duplicate key `{}`, also on line {}", shown(name), other.min(key.line));
            return Err(Error::at(other.max(key.line), cause));
        }
    }
    Ok(())
}
