//! The document that Salt hands over, and the report that is left of it once its secrets are out.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_layout::FunctionName;
use consul_mine_target::Grains;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::collect::{Call, Screened, Secrets};
use crate::config::{Definition, Digest};
use crate::files::MineOptions;
use crate::state::{Origin, Payload};

/// They describe the process that reported them, and would change with every `salt-call`.
const PER_PROCESS_GRAINS: [&str; 5] = ["pid", "cwd", "path", "systempath", "pythonpath"];

/// The document that `import` reads. `docs/agent.md` describes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Import {
    pub grains: Option<Grains>,
    /// `functions` is all of the minion's `mine_functions`. Otherwise they are sent values.
    pub complete: bool,
    pub clear: bool,
    pub functions: BTreeMap<FunctionName, Entry>,
    /// These two are left out unless set, since an agent of the first release refuses them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remember: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub master_only: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    pub function: Option<String>,
    pub args: Vec<Value>,
    pub kwargs: Map<String, Value>,
    #[serde(deserialize_with = "null_is_a_value", skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    pub restricted: bool,
    pub error: Option<String>,
}

/// An import that is fit to be saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub origin: Origin,
    pub grains: Option<Screened>,
    pub options: MineOptions,
    pub clear: bool,
    pub listing: Listing,
    pub items: BTreeMap<FunctionName, Item>,
}

/// What the items of a report are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listing {
    AllMineFunctions,
    SentValues,
    /// The value of the command `send`, which Salt never sends unasked.
    DeliberateValue,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub call: Call,
    pub digest: Digest,
    pub outcome: Result<Payload, String>,
}

fn null_is_a_value<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

impl Import {
    pub fn of_value(name: FunctionName, value: Value) -> Self {
        let functions = BTreeMap::from([(name, Entry { value: Some(value), ..Entry::default() })]);
        Self { functions, ..Self::default() }
    }

    /// The process that loaded the grains, and with them the minion's config.
    pub fn pid(&self) -> Option<u64> {
        self.grains.as_ref()?.get("pid")?.as_u64()
    }

    pub fn screen(self, secrets: &Secrets, origin: Origin) -> Report {
        let grains = self.grains.map(|mut grains| {
            grains.retain(|name, _| !PER_PROCESS_GRAINS.contains(&name.as_str()));
            secrets.screen_grains(grains)
        });
        let items = self.functions.into_iter().map(|(name, entry)| {
            let item = entry.screen(&name, secrets);
            (name, item)
        });
        Report {
            origin,
            grains,
            options: MineOptions { remember: self.remember, master_only: self.master_only },
            clear: self.clear,
            listing: if self.complete { Listing::AllMineFunctions } else { Listing::SentValues },
            items: items.collect(),
        }
    }
}

impl Entry {
    fn screen(self, name: &FunctionName, secrets: &Secrets) -> Item {
        let function = self.function.unwrap_or_else(|| name.to_string());
        let call = Call { function, args: self.args, kwargs: self.kwargs };
        let outcome = match (self.value, self.error) {
            _ if self.restricted => Ok(Payload::Restricted),
            (_, Some(cause)) => Err(cause),
            (Some(value), None) => Ok(Payload::Value(secrets.screen(&call, value))),
            (None, None) => Ok(Payload::Collect),
        };
        let digest = Definition { call: call.clone(), restricted: self.restricted }.digest();
        // Other arguments play no part in screening, and may hold passwords.
        let keeps_arguments = call.reads_grains() || outcome == Ok(Payload::Collect);
        Item { call: if keeps_arguments { call } else { Call::new(call.function) }, digest, outcome }
    }
}

impl Report {
    /// The names whose calls did not fail in Salt, which reports those itself.
    pub fn succeeded(&self) -> BTreeSet<FunctionName> {
        self.items.iter().filter(|(_, item)| item.outcome.is_ok()).map(|(name, _)| name.clone()).collect()
    }

    /// Leaves only a marker of each value that `is_master_only` picks, so that it does not reach the disk.
    pub fn keep_from_consul(&mut self, is_master_only: impl Fn(&FunctionName) -> bool) {
        for (name, item) in &mut self.items {
            if matches!(item.outcome, Ok(Payload::Value(_))) && is_master_only(name) {
                item.outcome = Ok(Payload::Restricted);
            }
        }
    }
}
