//! `grains.get`, `grains.item` and `grains.items`.

use serde_json::{Map, Value};

use super::args::{self, Args};
use super::{Call, Error};

/// The part of a call that says where to look, and what to give if nothing is there.
pub(super) struct Options {
    pub default: Value,
    delimiter: String,
}

impl Options {
    pub fn of_get(call: &Call) -> Self {
        let argument = |place: usize, name| call.args.get(place).or_else(|| call.kwargs.get(name));
        Self::new(argument(1, "default"), argument(2, "delimiter"))
    }

    pub fn of_item(call: &Call) -> Self {
        Self::new(call.kwargs.get("default"), call.kwargs.get("delimiter"))
    }

    fn new(default: Option<&Value>, delimiter: Option<&Value>) -> Self {
        let delimiter = delimiter.and_then(args::text).filter(|delimiter| !delimiter.is_empty());
        Self { default: default.cloned().unwrap_or("".into()), delimiter: delimiter.unwrap_or(":".into()) }
    }

    /// The steps of a key, which Salt also takes as a list.
    pub fn path(&self, key: &Value) -> Vec<String> {
        match key {
            Value::Array(steps) => steps.iter().filter_map(args::text).collect(),
            _ => args::text(key).unwrap_or_default().split(&self.delimiter).map(str::to_owned).collect(),
        }
    }

    fn find(&self, grains: &Map<String, Value>, key: &Value) -> Value {
        let path = self.path(key);
        let found = path.split_first().and_then(|(first, rest)| {
            rest.iter().try_fold(entry(grains, first)?, |value, step| descend(value, step))
        });
        found.unwrap_or(&self.default).clone()
    }
}

pub(super) fn get(call: &Call, grains: &Map<String, Value>) -> Result<Value, Error> {
    let mut args = Args::bind(call, &["key", "default", "delimiter", "ordered"])?;
    let key = args.take("key").ok_or_else(|| args.bad("key", "is missing"))?;
    Ok(Options::of_get(call).find(grains, key))
}

pub(super) fn item(call: &Call, grains: &Map<String, Value>) -> Result<Value, Error> {
    if call.kwargs.get("sanitize").is_some_and(args::truthy) {
        return Err(Error::NeedsSalt("grains.item with `sanitize`".into()));
    }
    let options = Options::of_item(call);
    let look_up = |key| {
        let name =
            args::text(key).ok_or_else(|| Error::Failed("grains.item takes names of grains".into()))?;
        Ok((name, options.find(grains, key)))
    };
    call.args.iter().map(look_up).collect()
}

pub(super) fn items(call: &Call, grains: &Map<String, Value>) -> Result<Value, Error> {
    Args::bind(call, &["sanitize"])?.finish()?;
    Ok(grains.clone().into())
}

fn descend<'a>(value: &'a Value, step: &str) -> Option<&'a Value> {
    let Value::Array(items) = value else { return entry(value.as_object()?, step) };
    // A mapping in the list that has the key comes before the list's own positions.
    items.iter().find_map(|item| item.get(step)).or_else(|| {
        let position: isize = step.trim().parse().ok()?;
        items.get(if position < 0 {
            items.len().checked_add_signed(position)?
        } else {
            position.unsigned_abs()
        })
    })
}

/// A step may spell a key that is not text in any way that YAML allows: `True` finds the key `yes`.
fn entry<'a>(mapping: &'a Map<String, Value>, step: &str) -> Option<&'a Value> {
    mapping.get(step).or_else(|| {
        let key = consul_mine_yaml::parse(step).ok().filter(|key| key.is_number() || key.is_boolean())?;
        mapping.get(&key.to_string())
    })
}
