//! What the agent must not forget: the content of `state.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use consul_mine_cli::format_time;
use consul_mine_layout::FunctionName;
use consul_mine_publish::Content;
use consul_mine_target::Grains;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::clock;
use crate::collect::{Call, Names, Screened, SecretRules};
use crate::config::{Config, Digest};
use crate::salt::{Answer, MineOptions};

/// The kernel dates a process in steps of 10 ms, and Salt takes longer than this to reach its config.
const START_UP_MS: u64 = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    /// Each stays until its name is deleted, sent again or collected.
    pub sent: BTreeMap<FunctionName, Given>,
    /// The names that were deleted and have not been given since.
    pub deleted: BTreeSet<FunctionName>,
    pub is_minion: bool,
    /// Salt's last answer.
    pub answer: Option<Answer>,
    pub reported: Reported,
    pub edits: Edits,
    /// The last good contents of `grains_file`, with its path.
    pub grains_file: Option<(PathBuf, Screened)>,
    /// The last good names of the host.
    pub names: Option<Names>,
    /// The definition behind each value that has been published.
    pub made_by: BTreeMap<FunctionName, Digest>,
    /// For `import` to screen a report with, when no agent runs.
    pub secret_rules: SecretRules,
    pub drain: Option<Drain>,
    pub upgrade: Option<Upgrade>,
    /// The host was evicted, and Consul has lost the mark.
    pub eviction_undone: bool,
}

/// What the minion has reported. Each part can come from another report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reported {
    pub grains: Screened,
    /// The agent's own grains when these came, to tell whether the machine has changed since.
    pub native_then: Grains,
    pub grains_origin: Origin,
    /// The minion's `mine_functions`, from config and pillar, as of its last `mine.update`.
    pub functions: BTreeMap<FunctionName, Given>,
    pub functions_origin: Origin,
    pub ended_defaults: BTreeSet<String>,
    pub options: MineOptions,
    pub options_origin: Origin,
    pub has_master: Option<bool>,
    /// The host has been told which names Salt's mine holds of it.
    pub is_settled: bool,
}

/// When a report was made, and by how old a process. The times are in milliseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The kernel's id for the boot.
    pub boot: Option<String>,
    pub made_ms: u64,
    /// When the minion or `salt-call` started, which is when it read its config.
    pub process_started_ms: Option<u64>,
}

/// When Salt's answer last changed, in milliseconds since 1970.
///
/// A running minion goes on reporting what it read at its start, and that must not undo an edit. Its grains are
/// passed over whole. Functions and options go by name, since only the report has those from pillar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edits {
    pub grains: Option<u64>,
    pub functions: BTreeMap<String, u64>,
    pub options: BTreeMap<String, u64>,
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
    /// Of the whole definition, if that is known.
    #[serde(default)]
    pub digest: Option<Digest>,
    #[serde(default)]
    pub times: Times,
    /// It came by the command `send`, so someone meant it.
    #[serde(default)]
    pub is_deliberate: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clearance: Option<Clearance>,
}

/// The extension has judged a value fit for Consul. It is published whole, or not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clearance {
    /// Even if it shows a secret grain.
    pub is_public: bool,
    /// JSON has changed it, so only the master has the exact value.
    pub is_inexact: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Payload {
    Value(Json),
    /// Only the master has the value.
    Restricted,
    /// The agent is to make the call itself.
    Collect,
    /// Salt makes the call, and it has been deleted or has yet to succeed.
    Nothing,
}

/// A value as compact text. Parsed, it could take twenty times the memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Json(Arc<RawValue>);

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
    /// The boot that it began in, and the uptime in milliseconds at which it ends. Within that boot this counts
    /// in place of `until`, so that a step of the clock does not end it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until_uptime: Option<(String, u64)>,
}

/// What the host published before its state was migrated, so that `status` can say what it no longer does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upgrade {
    /// When `status` stops saying so, in seconds since 1970.
    pub until: u64,
    /// `None` where the old state does not tell.
    pub grains: Option<BTreeSet<String>>,
    pub functions: BTreeSet<String>,
}

impl Saved {
    /// For a new config, or new contents of `grains_file`. What was read in another place is dropped.
    pub fn with_inputs(mut self, config: &Config, grains: Option<Grains>) -> Self {
        self.secret_rules = config.secret_rules.clone();
        self.answer.take_if(|answer| Some(&answer.folder) != config.salt_dir.as_ref());
        self.is_minion &= config.salt_dir.is_some();
        self.grains_file.take_if(|(path, _)| Some(&*path) != config.grains_file.as_ref());
        let read = config.grains_file.clone().zip(grains.map(|grains| config.secrets.screen_grains(grains)));
        Self { grains_file: read.or(self.grains_file), ..self }
    }

    /// Takes from the state of another id what belongs to the machine.
    pub fn with_inputs_of(self, Self { is_minion, answer, grains_file, secret_rules, .. }: Self) -> Self {
        Self { is_minion, answer, grains_file, secret_rules, ..self }
    }

    /// Forgets the values that were sent or that Salt supplied, under the names that `pick` picks.
    pub fn forget_values(&mut self, pick: impl Fn(&FunctionName) -> bool) {
        self.sent.retain(|name, _| !pick(name));
        for (name, given) in &mut self.reported.functions {
            if pick(name) && given.payload != Payload::Collect {
                (given.payload, given.failing) = (Payload::Nothing, None);
            }
        }
    }
}

impl Origin {
    /// Of a report that the process `pid` makes now.
    pub fn now(pid: Option<u64>) -> Self {
        let made_ms = clock::unix_millis();
        let process_started_ms = pid.and_then(clock::process_age_ms).and_then(|age| made_ms.checked_sub(age));
        Self { boot: Some(clock::boot_id()), made_ms, process_started_ms }
    }

    pub fn is_before_boot(&self, boot: &str) -> bool {
        self.boot.as_ref().is_some_and(|then| then != boot)
    }

    /// Whether the process read its config before an edit.
    pub fn predates(&self, edited_ms: Option<&u64>) -> bool {
        let read_ms = self.process_started_ms.map_or(self.made_ms, |started| started + START_UP_MS);
        edited_ms.is_some_and(|edited_ms| read_ms < *edited_ms)
    }
}

impl Json {
    /// Fails for a value that Consul or a reader could not take.
    pub fn of(value: &Value) -> Result<Self, String> {
        Content::of(value)?;
        serde_json::value::to_raw_value(value).map(|raw| Self(raw.into())).map_err(|error| error.to_string())
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    pub fn parse(&self) -> Value {
        serde_json::from_str(self.text()).unwrap_or_default()
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Drain {
    pub fn is_over(&self, unix_time: u64, boot: &str, uptime_ms: impl FnOnce() -> Option<u64>) -> bool {
        let by_uptime = self.until_uptime.as_ref().filter(|(then, _)| then == boot);
        (by_uptime.and_then(|(_, end)| Some(uptime_ms()? >= *end)))
            .unwrap_or_else(|| self.until.is_some_and(|until| until <= unix_time))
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
