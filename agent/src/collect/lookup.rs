//! `grains.get`, `grains.item` and `grains.items`.

use consul_mine_target::grain_at_steps;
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
        grain_at_steps(grains, path.iter().map(String::as_str)).unwrap_or(&self.default).clone()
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

/// Never left to Salt, whose answer would have the private grains too.
pub(super) fn items(call: &Call, grains: &Map<String, Value>) -> Result<Value, Error> {
    let mut grains = grains.clone();
    if Args::bind(call, &["sanitize"])?.flag("sanitize", false) {
        grains.iter_mut().for_each(|(name, value)| sanitize(name, value));
    }
    Ok(grains.into())
}

/// Blanks a grain that names the machine, as Salt does.
fn sanitize(name: &str, value: &mut Value) {
    *value = match (name, value.as_str()) {
        ("id" | "fqdn", _) => "MINION.DOMAINNAME".into(),
        ("host" | "localhost" | "nodename", _) => "MINION".into(),
        ("domain", _) => "DOMAINNAME".into(),
        ("serialnumber", Some(serial)) => {
            let shown = serial.chars().count() * 3 / 4;
            serial
                .chars()
                .enumerate()
                .map(|(at, c)| if at < shown { c } else { 'X' })
                .collect::<String>()
                .into()
        }
        _ => return,
    };
}
