//! The one place that decides between the sources. No I/O.
//!
//! Each source is kept whole, so any of them can change or go, and the merge is simply made again.

mod functions;
mod grains;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use consul_mine_layout::{FunctionName, HostId};
use consul_mine_publish::{Content, Desired};
use consul_mine_target::Grains;
pub use functions::{Function, Work};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::master_only::MasterOnly;
use super::{Native, limits};
use crate::config::Config;
use crate::files::{Files, MineOptions};
use crate::state::{Saved, Times};

/// Where a grain or a function came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Native,
    Default,
    MinionReport,
    MinionGrains,
    MinionConfig,
    GrainsFile,
    AgentConfig,
    Flag,
    Sent,
}

pub struct Sources<'a> {
    pub id: &'a HostId,
    pub config: &'a Config,
    pub files: &'a Files,
    pub native: &'a Native,
    pub saved: &'a Saved,
}

#[derive(Clone)]
pub struct Merged {
    pub grains: Arc<Grains>,
    pub grain_sources: BTreeMap<String, Source>,
    /// The `a:b` paths that the secret filter took out.
    pub withheld: Vec<String>,
    pub functions: BTreeMap<FunctionName, Function>,
    pub sent: BTreeMap<FunctionName, (Content, Times)>,
    /// Functions that the minion reports as they were before an edit of its files.
    pub outdated: Vec<FunctionName>,
    /// Names that the host's record has no room for.
    pub crowded_out: BTreeSet<FunctionName>,
    pub master_only: MasterOnly,
    /// All but the functions.
    pub desired: Desired,
}

/// Fails if the grains do not fit in Consul.
pub fn merge(from: &Sources) -> Result<Merged, String> {
    let grains::Merged { grains, sources: grain_sources, withheld } = grains::merge(from);
    let master_only = master_only(from.saved);
    let (functions, outdated) = functions::merge(from, &master_only);
    let sent = functions::sent(from, &functions, &master_only);
    let mut desired = Desired::new(&grains, &withheld)?;
    let minions = from.files.minion.options.remember.or(reported_options(from.saved).remember);
    desired.remember = from.config.remember.or(minions).into();
    let only_sent = sent.keys().filter(|name| !functions.contains_key(*name));
    Ok(Merged {
        crowded_out: limits::crowded_out(functions.keys().chain(only_sent)),
        grains: Arc::new(grains),
        grain_sources,
        withheld,
        functions,
        sent,
        outdated,
        master_only,
        desired,
    })
}

/// A name stays with the master if the files or the report say so.
pub fn master_only(saved: &Saved) -> MasterOnly {
    let reported = reported_options(saved).master_only;
    MasterOnly::new(saved.files.minion.options.master_only.iter().chain(&reported).flatten())
}

/// What the minion reported, but for what has been edited out of its files since it read them.
fn reported_options(saved: &Saved) -> MineOptions {
    let MineOptions { remember, master_only } = saved.reported.options.clone();
    let counts = |name, value| !saved.edits.options.is_outdated(name, &value, &saved.reported.options_origin);
    MineOptions {
        remember: remember.filter(|value| counts("remember", json!(value))),
        master_only: master_only.filter(|value| counts("master_only", json!(value))),
    }
}

impl Source {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Native => "the agent itself",
            Self::Default => "the defaults",
            Self::MinionReport => "the minion's report",
            Self::MinionGrains => "the minion's grains file",
            Self::MinionConfig => "the minion's config",
            Self::GrainsFile => "grains_file",
            Self::AgentConfig => "agent.yaml",
            Self::Flag => "--grain",
            Self::Sent => "send",
        }
    }
}
