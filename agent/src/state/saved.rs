//! What the agent must not forget: the content of `state.json`.
//!
//! The first release wrote only the first four fields, and it passes over the others. So they all have
//! defaults, and the file keeps its format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use consul_mine_cli::format_time;
use consul_mine_layout::FunctionName;
use consul_mine_target::Grains;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Edits, Origin};
use crate::collect::{Call, Names, SecretRules};
use crate::config::Digest;
use crate::files::{Files, MineOptions};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// Each stays until its name is deleted, sent again or collected.
    pub sent: BTreeMap<FunctionName, Given>,
    /// The Salt minion's grains, as it last reported them.
    pub minion_grains: Grains,
    /// Its `mine_functions`, from config and pillar, as of its last `mine.update`.
    pub minion_functions: BTreeMap<FunctionName, Given>,
    /// Default functions that the minion once defined. When it drops one, the default does not come back.
    pub retired_defaults: BTreeSet<FunctionName>,

    #[serde(default)]
    pub reported: Reported,
    /// The last good contents of the files.
    #[serde(default)]
    pub files: Files,
    #[serde(default)]
    pub edits: Edits,
    /// The last good names of the host.
    #[serde(default)]
    pub names: Option<Names>,
    /// The definition behind each value that has been published.
    #[serde(default)]
    pub made_by: BTreeMap<FunctionName, Digest>,
    /// For `import` to screen a report with, when no agent runs.
    #[serde(default)]
    pub secret_rules: SecretRules,
    #[serde(default)]
    pub drain: Option<Drain>,
}

/// What goes with the minion's grains and functions. Each part can come from another report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reported {
    pub grains_origin: Origin,
    /// The paths that the secret filter took out of `minion_grains`, by their top-level grain.
    pub withheld: BTreeMap<String, Vec<String>>,
    /// The agent's own grains when the minion's came, to tell whether the machine has changed since.
    pub native_then: Grains,
    pub functions_origin: Origin,
    pub options: MineOptions,
    pub options_origin: Origin,
}

/// What the agent was given under a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Given {
    /// What produced it, which decides how it is screened for secrets. It may lack its arguments.
    pub call: Call,
    #[serde(rename = "supply")]
    pub payload: Payload,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing: Option<Failing>,
    /// Of the whole definition. The first release saved none.
    #[serde(default)]
    pub digest: Option<Digest>,
    #[serde(default)]
    pub times: Times,
    /// It came by the command `send`, so someone meant it. The first release did not say.
    #[serde(default)]
    pub is_deliberate: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    Value(Value),
    /// Only the master has the value.
    Restricted,
    /// The agent is to make the call itself.
    Collect,
    /// Salt makes the call, and it has been deleted or has yet to succeed.
    Nothing,
}

/// In seconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Times {
    pub last_run: Option<u64>,
    pub last_change: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failing {
    /// Seconds since 1970.
    pub since: u64,
    pub cause: String,
}

/// An operator holds the host out of default answers. The times are in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub since: u64,
    pub reason: Option<String>,
    pub until: Option<u64>,
}

impl Saved {
    /// Forgets the values that were sent or that Salt supplied, under the names that `pick` picks.
    pub fn forget_values(&mut self, pick: impl Fn(&FunctionName) -> bool) {
        self.sent.retain(|name, _| !pick(name));
        for (name, given) in &mut self.minion_functions {
            if pick(name) && given.payload != Payload::Collect {
                (given.payload, given.failing) = (Payload::Nothing, None);
            }
        }
    }

    /// The minion's reports were made during `boot`, unless they say otherwise or it is over.
    pub fn date_reports(&mut self, boot: &str, is_over: bool) {
        for origin in [&mut self.reported.grains_origin, &mut self.reported.functions_origin] {
            if is_over || origin.boot.is_none() {
                origin.boot = Some(boot.to_owned());
            }
        }
    }
}

impl fmt::Display for Drain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "since {}", format_time(self.since))?;
        if let Some(until) = self.until {
            write!(f, ", until {}", format_time(until))?;
        }
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

impl Times {
    pub fn after_run(self, has_changed: bool, now: u64) -> Self {
        Self { last_run: Some(now), last_change: if has_changed { Some(now) } else { self.last_change } }
    }
}

impl Failing {
    /// One more failure, after the `earlier` ones in a row.
    pub fn after(earlier: Option<&Self>, cause: String, now: u64) -> Self {
        Self { since: earlier.map_or(now, |earlier| earlier.since), cause }
    }
}
