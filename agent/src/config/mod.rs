//! The agent's own settings: flags over `agent.yaml`. They are read at the start and on SIGHUP.

mod file;
mod flags;
pub mod functions;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use consul_mine_client::Settings;
use consul_mine_layout::{FunctionName, HostId, Prefix};
use consul_mine_target::Grains;

use crate::collect::{IgnoredInterfaces, SaltCall, SecretRules, Secrets};
use crate::ready;
use file::{AgentFile, PaceSection};
pub use flags::{Flags, parse_period, parse_ttl};
pub use functions::{Definition, Digest};

/// How long a request to Consul may take, and so may the first read of a token file.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const DEFAULT_TTL: Duration = Duration::from_secs(15);
const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_SALT_DIR: &str = "/etc/salt";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Yaml(#[from] consul_mine_yaml::Error),
    #[error("{}: {cause}", file.display())]
    File { file: PathBuf, cause: String },
}

impl Error {
    pub(crate) fn in_file(file: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self::File { file: file.into(), cause: cause.to_string() }
    }
}

/// How often a function runs, and how long it may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub interval: Duration,
    /// The interval if the function turns out to need `salt-call`.
    pub salt_interval: Duration,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// `None` leaves the id to the minion's files.
    pub id: Option<HostId>,
    pub ttl: Duration,
    pub prefix: Option<Prefix>,
    pub session_node: Option<String>,
    pub consul: Settings,
    /// `None` leaves it to the minion.
    pub remember: Option<bool>,
    pub ready: Option<ready::Settings>,
    pub grains: Grains,
    pub flag_grains: Grains,
    pub grains_file: Option<PathBuf>,
    /// `None` if `agent.yaml` has no `mine_functions`.
    pub functions: Option<BTreeMap<FunctionName, Definition>>,
    pub secret_rules: SecretRules,
    pub secrets: Secrets,
    pub require_grains: Vec<String>,
    pub ignored: IgnoredInterfaces,
    /// `None` if no Salt file is to be read.
    pub salt_dir: Option<PathBuf>,
    pub salt_call: PathBuf,
    pace: PaceSection,
    schedule: BTreeMap<FunctionName, PaceSection>,
}

impl Config {
    pub fn pace(&self, function: &FunctionName, mine_interval: Option<Duration>) -> Pace {
        let own = self.schedule.get(function).copied().unwrap_or_default();
        let written = own.interval.or(self.pace.interval).map(|period| period.0);
        Pace {
            interval: written.unwrap_or(DEFAULT_INTERVAL),
            salt_interval: written.or(mine_interval).unwrap_or(DEFAULT_INTERVAL),
            timeout: own.timeout.or(self.pace.timeout).map_or(DEFAULT_TIMEOUT, |period| period.0),
        }
    }
}

pub fn load(flags: &Flags) -> Result<Config, Error> {
    let file = AgentFile::load(flags.config.as_deref())?;
    let salt_dir = flags.salt_config_dir.clone().map(Some).or(file.salt_config_dir);
    let secret_rules = SecretRules { secret: file.secret_grains, public: file.public_grains };
    Ok(Config {
        id: flags.id.clone().or(file.id),
        ttl: flags.ttl.or(file.ttl.map(|ttl| ttl.0)).unwrap_or(DEFAULT_TTL),
        prefix: file.prefix,
        session_node: file.session_node,
        consul: file.consul,
        remember: if flags.remember { Some(true) } else { file.remember },
        ready: file.ready,
        grains: file.grains,
        flag_grains: flags.grain.iter().cloned().collect(),
        grains_file: flags.grains_file.clone().or(file.grains_file),
        functions: file.mine_functions.map(functions::definitions),
        secrets: Secrets::new(&secret_rules),
        secret_rules,
        require_grains: file.require_grains,
        ignored: IgnoredInterfaces::new(&file.ignore_interfaces),
        salt_dir: salt_dir.unwrap_or_else(|| Some(DEFAULT_SALT_DIR.into())),
        salt_call: file.salt_call.unwrap_or_else(|| SaltCall::default().program),
        pace: PaceSection { interval: file.interval, timeout: file.timeout },
        schedule: file.schedule,
    })
}

/// Loads a file that need not exist.
pub(crate) fn load_optional<T: serde::de::DeserializeOwned + Default>(path: &Path) -> Result<T, Error> {
    or_default_if_missing(consul_mine_yaml::load(path))
}

pub(crate) fn or_default_if_missing<T: Default>(
    loaded: Result<T, consul_mine_yaml::Error>,
) -> Result<T, Error> {
    match loaded {
        Err(error) if error.is_not_found() => Ok(T::default()),
        outcome => Ok(outcome?),
    }
}

/// For `deserialize_with`: tells a key that is there but empty from one that is absent.
pub(crate) fn present<'de, D: serde::Deserializer<'de>, T: serde::Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[cfg(test)]
pub(crate) mod tests;
