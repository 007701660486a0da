//! An entry of `mine_functions`, in each of Salt's spellings.

use consul_mine_layout::FunctionName;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::collect::{Call, truthy};

/// What to publish under a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub call: Call,
    /// It has `allow_tgt`, which only a Salt master can enforce.
    pub restricted: bool,
}

/// Tells one definition from another, without its arguments, which may hold passwords.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Digest(pub String);

impl Definition {
    pub fn digest(&self) -> Digest {
        // The extension reports a restricted entry by its function alone.
        let text = if self.restricted { json!(self.call.function) } else { json!(self.call) }.to_string();
        let hash = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
        Digest(hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// An entry as Salt reads it. Unless it is an alias, its name is the function.
pub struct Spelling {
    function: Option<String>,
    args: Vec<Value>,
    kwargs: Map<String, Value>,
    restricted: bool,
}

impl TryFrom<Value> for Spelling {
    type Error = &'static str;

    fn try_from(entry: Value) -> Result<Self, Self::Error> {
        let (mut args, mut kwargs) = (Vec::new(), Map::new());
        match entry {
            Value::Object(named) => kwargs = named,
            Value::Array(items) => items.into_iter().for_each(|item| match item {
                Value::Object(named) => kwargs.extend(named),
                positional => args.push(positional),
            }),
            _ => {}
        }
        let function = match kwargs.remove("mine_function").filter(truthy) {
            None => None,
            Some(Value::String(function)) => Some(function),
            Some(_) => return Err("mine_function must be the name of a function"),
        };
        kwargs.remove("allow_tgt_type");
        let restricted = kwargs.remove("allow_tgt").as_ref().is_some_and(truthy);
        Ok(Self { function, args, kwargs, restricted })
    }
}

/// An entry of `agent.yaml`. Salt drops a lone value in silence, so that `network.ip_addrs: eth0` publishes
/// every address. In our own file that is refused.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct OwnSpelling(pub Spelling);

impl TryFrom<Value> for OwnSpelling {
    type Error = &'static str;

    fn try_from(entry: Value) -> Result<Self, Self::Error> {
        if (entry.is_string() || entry.is_number()) && truthy(&entry) {
            return Err("arguments go in a list or a mapping, such as [eth0] or {interface: eth0}");
        }
        entry.try_into().map(Self)
    }
}

impl Spelling {
    pub fn define(self, name: &FunctionName) -> Definition {
        let Self { function, args, kwargs, restricted } = self;
        Definition {
            call: Call { function: function.unwrap_or_else(|| name.to_string()), args, kwargs },
            restricted,
        }
    }
}
