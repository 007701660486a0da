//! What Salt hands over, and how it changes the saved state.

use std::collections::BTreeMap;

use consul_mine_layout::FunctionName;
use consul_mine_target::Grains;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::sources::DEFAULTS;
use crate::collect::Call;
use crate::config::Config;
use crate::publish::{Content, Desired};
use crate::state::{Failing, Given, Saved, Supply};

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

fn null_is_a_value<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

impl Import {
    /// Changes `saved`, and returns why any part was refused. The other parts still apply.
    pub fn apply(self, saved: &mut Saved, config: &Config, now: u64) -> Vec<String> {
        let mut refusals = Vec::new();
        if let Some(mut grains) = self.grains {
            // A grain from a file follows the file, also when it is taken out of it.
            grains.retain(|name, _| {
                !PER_PROCESS_GRAINS.contains(&name.as_str()) && !config.grains.contains_key(name)
            });
            config.secrets.strip_grains(&mut grains);
            match Desired::new(&grains) {
                Ok(_) => saved.minion_grains = grains,
                Err(cause) => refusals.push(cause),
            }
        }
        if self.clear {
            saved.forget_values(|_| true);
        }
        if self.complete {
            saved.minion_functions.retain(|name, _| self.functions.contains_key(name));
        }
        for (name, entry) in self.functions {
            let (call, mut outcome) = entry.screen(&name, config);
            if let Ok(Supply::Value(value)) = &outcome
                && let Err(cause) = Content::of(value)
            {
                refusals.push(format!("{name} was refused: {cause}"));
                outcome = Err(cause);
            }
            match outcome {
                outcome if self.complete => saved.define(name, call, outcome, now),
                Ok(Supply::Collect) => refusals.push(format!("{name} was refused: it has no value")),
                Ok(supply) => {
                    saved.minion_functions.entry(name.clone()).and_modify(|given| given.failing = None);
                    saved.sent.insert(name, Given { call, supply, failing: None });
                }
                Err(_) => {}
            }
        }
        refusals
    }
}

impl Entry {
    /// Secrets are taken out here, so that they do not reach the disk either.
    fn screen(self, name: &FunctionName, config: &Config) -> (Call, Result<Supply, String>) {
        let function = self.function.unwrap_or_else(|| name.to_string());
        let call = Call { function, args: self.args, kwargs: self.kwargs };
        let outcome = match (self.value, self.error) {
            _ if self.restricted => Ok(Supply::Restricted),
            (_, Some(cause)) => Err(cause),
            (Some(value), None) => Ok(Supply::Value(config.secrets.screen(&call, value))),
            (None, None) => Ok(Supply::Collect),
        };
        // Other arguments play no part in screening, and may hold passwords.
        let keeps_arguments = call.reads_grains() || outcome == Ok(Supply::Collect);
        (if keeps_arguments { call } else { Call::new(call.function) }, outcome)
    }
}

impl Saved {
    /// Forgets the values that were sent or that Salt supplied, under the names that `pick` picks.
    pub fn forget_values(&mut self, pick: impl Fn(&FunctionName) -> bool) {
        self.sent.retain(|name, _| !pick(name));
        for (_, given) in self
            .minion_functions
            .iter_mut()
            .filter(|(name, given)| pick(name) && given.supply != Supply::Collect)
        {
            (given.supply, given.failing) = (Supply::Nothing, None);
        }
    }

    fn define(&mut self, name: FunctionName, call: Call, outcome: Result<Supply, String>, now: u64) {
        let earlier = self.minion_functions.remove(&name);
        let given = match outcome {
            Ok(supply) => {
                self.sent.remove(&name);
                Given { call, supply, failing: None }
            }
            Err(cause) => {
                let failing =
                    Failing::after(earlier.as_ref().and_then(|given| given.failing.as_ref()), cause, now);
                let last_good = earlier.filter(|given| given.supply != Supply::Collect);
                Given {
                    failing: Some(failing),
                    ..last_good.unwrap_or(Given { call, supply: Supply::Nothing, failing: None })
                }
            }
        };
        if DEFAULTS.contains(&name.as_str()) {
            self.retired_defaults.insert(name.clone());
        }
        self.minion_functions.insert(name, given);
    }
}
