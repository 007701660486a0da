//! The agent's settings: flags over `agent.yaml` over the Salt minion's files.

mod file;
mod flags;
mod functions;
mod grains;
mod includes;
mod minion;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use consul_mine_client::Settings;
use consul_mine_layout::{FunctionName, HostId, Prefix};
use serde_json::{Map, Value};

use crate::collect::{SaltCall, Secrets};
use file::AgentFile;
pub use flags::{Flags, parse_ttl};
pub use functions::Definition;
use grains::Layers;
use minion::Minion;

const DEFAULT_TTL: Duration = Duration::from_secs(15);
const DEFAULT_PACE: Pace = Pace { interval: Duration::from_secs(60), timeout: Duration::from_secs(30) };
const DEFAULT_SALT_DIR: &str = "/etc/salt";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Yaml(#[from] consul_mine_yaml::Error),
    #[error("{}: {cause}", file.display())]
    File { file: PathBuf, cause: String },
}

impl Error {
    fn in_file(file: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::File { file: file.into(), cause: cause.to_string() }
    }
}

/// How often a function runs, and how long it may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub interval: Duration,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub id: HostId,
    pub ttl: Duration,
    pub prefix: Option<Prefix>,
    pub session_node: Option<String>,
    pub consul: Settings,
    /// The grains of all files and flags, merged, with the secrets still in.
    pub grains: Map<String, Value>,
    /// `None` if the minion's config has no `mine_functions`.
    pub minion_functions: Option<BTreeMap<FunctionName, Definition>>,
    /// `None` if `agent.yaml` has no `mine_functions`.
    pub own_functions: Option<BTreeMap<FunctionName, Definition>>,
    pub secrets: Secrets,
    pub require_grains: Vec<String>,
    pub salt: SaltCall,
    /// The grains files, present or not, whose edits take effect without a reload.
    pub watched: Vec<PathBuf>,
    layers: Layers,
    pace: Pace,
    schedule: BTreeMap<FunctionName, Pace>,
}

impl Config {
    pub fn pace(&self, function: &FunctionName) -> Pace {
        self.schedule.get(function).copied().unwrap_or(self.pace)
    }

    /// What [`Self::grains`] would be with the watched files as they are now.
    pub fn reload_grains(&self) -> Result<Map<String, Value>, Error> {
        self.layers.read()
    }
}

/// Reads every file. This blocks, on the resolver too if nothing gives the id.
pub fn load(flags: &Flags) -> Result<Config, Error> {
    let file = AgentFile::load(flags.config.as_deref())?;
    let salt_dir = flags.salt_config_dir.clone().map(Some).or(file.salt_config_dir);
    let salt_dir = salt_dir.unwrap_or_else(|| Some(DEFAULT_SALT_DIR.into()));
    let minion = salt_dir.as_deref().map(Minion::load).transpose()?.unwrap_or_default();

    let mut own_grains = file.grains;
    own_grains.extend(flags.grain.iter().cloned());
    let layers = Layers {
        minion_file: salt_dir.as_ref().map(|folder| folder.join("grains")),
        minion_config: minion.grains(),
        own_file: flags.grains_file.clone().or(file.grains_file),
        own: own_grains,
    };
    let pace = file::PaceSection { interval: file.interval, timeout: file.timeout }.over(DEFAULT_PACE);
    Ok(Config {
        grains: layers.read()?,
        id: flags.id.clone().or(file.id).map_or_else(|| minion.id(salt_dir.as_deref()), Ok)?,
        ttl: flags.ttl.or(file.ttl.map(|ttl| ttl.0)).unwrap_or(DEFAULT_TTL),
        prefix: file.prefix,
        session_node: file.session_node,
        consul: file.consul,
        minion_functions: minion.functions(),
        own_functions: file.mine_functions.map(functions::definitions),
        secrets: file.secret_grains.as_deref().map(Secrets::new).unwrap_or_default(),
        require_grains: file.require_grains,
        salt: SaltCall {
            program: file.salt_call.unwrap_or_else(|| SaltCall::default().program),
            master_key: salt_dir.as_ref().and_then(|_| minion.master_key()),
            config_dir: salt_dir,
        },
        watched: layers.minion_file.iter().chain(&layers.own_file).cloned().collect(),
        layers,
        pace,
        schedule: file.schedule.into_iter().map(|(name, own)| (name, own.over(pace))).collect(),
    })
}

/// Loads a file that need not exist.
fn load_optional<T: serde::de::DeserializeOwned + Default>(path: &std::path::Path) -> Result<T, Error> {
    match consul_mine_yaml::load(path) {
        Err(error) if error.is_not_found() => Ok(T::default()),
        outcome => Ok(outcome?),
    }
}

/// For `deserialize_with`: tells a key that is there but empty from one that is absent.
fn present<'de, D: serde::Deserializer<'de>, T: serde::Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[cfg(test)]
mod tests;
