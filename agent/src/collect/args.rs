//! Binds a call's arguments to a function's parameters, as Python would.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Call, Error};

/// The arguments not yet taken. A null counts as not given.
pub(super) struct Args<'a> {
    function: &'a str,
    given: BTreeMap<&'a str, &'a Value>,
}

impl<'a> Args<'a> {
    /// `parameters` are those of Salt's function, in order.
    pub fn bind(call: &'a Call, parameters: &[&'a str]) -> Result<Self, Error> {
        match call.kwargs.keys().find(|name| !parameters.contains(&name.as_str())) {
            Some(name) => Err(misuse(call, &format!("has no argument `{name}`"), parameters)),
            None => Self::bind_open(call, parameters),
        }
    }

    /// For a function that takes `**kwargs` as well.
    pub fn bind_open(call: &'a Call, parameters: &[&'a str]) -> Result<Self, Error> {
        if call.args.len() > parameters.len() {
            return Err(misuse(call, "was given too many arguments", parameters));
        }
        let mut given: BTreeMap<_, _> = parameters.iter().copied().zip(&call.args).collect();
        for (name, value) in &call.kwargs {
            if given.insert(name, value).is_some() {
                return Err(misuse(call, &format!("was given `{name}` twice"), parameters));
            }
        }
        given.retain(|_, value| !value.is_null());
        Ok(Self { function: &call.function, given })
    }

    pub fn take(&mut self, name: &str) -> Option<&'a Value> {
        self.given.remove(name)
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>, Error> {
        self.take(name).map(|value| text(value).ok_or_else(|| self.bad(name, "must be text"))).transpose()
    }

    pub fn required_text(&mut self, name: &str) -> Result<String, Error> {
        self.text(name)?.ok_or_else(|| self.bad(name, "is missing"))
    }

    /// A list, or text with commas.
    pub fn list(&mut self, name: &str) -> Result<Option<Vec<String>>, Error> {
        let items = |value: &Value| match value {
            Value::Array(items) => items.iter().map(text).collect(),
            other => Some(text(other)?.split(',').map(|item| item.trim().to_owned()).collect()),
        };
        self.take(name).map(|value| items(value).ok_or_else(|| self.bad(name, "must be a list"))).transpose()
    }

    pub fn flag(&mut self, name: &str, default: bool) -> bool {
        self.take(name).map_or(default, truthy)
    }

    pub fn bad(&self, name: &str, problem: &str) -> Error {
        Error::Failed(format!("the argument `{name}` of {} {problem}", self.function))
    }

    /// Hands the call to Salt if it has an argument that the collector did not take.
    pub fn finish(&self) -> Result<(), Error> {
        match self.given.iter().find(|(_, value)| **value != &Value::Bool(false)) {
            Some((name, _)) => Err(Error::NeedsSalt(format!("{} with `{name}`", self.function))),
            None => Ok(()),
        }
    }
}

fn misuse(call: &Call, problem: &str, parameters: &[&str]) -> Error {
    let takes = if parameters.is_empty() { "none".to_owned() } else { parameters.join(", ") };
    Error::Failed(format!("{} {problem}; it takes {takes}", call.function))
}

/// A scalar as Python prints it.
pub(super) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(truth) => Some(if *truth { "True" } else { "False" }.to_owned()),
        _ => None,
    }
}

/// Python's idea of truth.
pub(crate) fn truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(truth) => *truth,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    }
}
