//! What the agent was told and must not forget: the content of `state.json`.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_layout::FunctionName;
use consul_mine_target::Grains;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::collect::Call;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// Each stands until its name is deleted, sent again or collected.
    pub sent: BTreeMap<FunctionName, Given>,
    /// The Salt minion's grains, as of its last `mine.update`.
    pub minion_grains: Grains,
    /// Its `mine_functions`, from config and pillar, as of the same.
    pub minion_functions: BTreeMap<FunctionName, Given>,
    /// Default functions that the minion once defined. When it drops one, the default does not come back.
    pub retired_defaults: BTreeSet<FunctionName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Given {
    /// What produced it, which decides how it is screened for secrets.
    pub call: Call,
    pub supply: Supply,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing: Option<Failing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Supply {
    Value(Value),
    Restricted,
    /// The agent is to make the call itself.
    Collect,
    /// Salt makes the call, and it has been deleted or has yet to succeed.
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failing {
    /// Seconds since 1970.
    pub since: u64,
    pub cause: String,
}

impl Failing {
    /// One more failure, after the `earlier` ones in a row.
    pub fn after(earlier: Option<&Self>, cause: String, now: u64) -> Self {
        Self { since: earlier.map_or(now, |earlier| earlier.since), cause }
    }
}
