//! The agent's own settings: flags over `agent.yaml`. They are read at the start and on SIGHUP.

mod file;
mod flags;
pub mod functions;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use consul_mine_client::Settings;
use consul_mine_layout::{FunctionName, HostId, Prefix};
use consul_mine_target::Grains;

use crate::collect::{IgnoredInterfaces, SaltCall, SecretRules, Secrets, salt_call};
use crate::ready;
use file::{AgentFile, PaceSection};
pub use flags::{Flags, parse_period, parse_ttl};
use functions::OwnSpelling;
pub use functions::{Definition, Digest};

/// How long a request to Consul may take, and so may the first read of a token file.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const DEFAULT_TTL: Duration = Duration::from_secs(15);
const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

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
    /// `None` leaves the id to Salt.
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
    /// `None` if Salt is never to be asked.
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
            timeout: own.timeout.map_or(self.timeout(), |period| period.0),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.pace.timeout.map_or(DEFAULT_TIMEOUT, |period| period.0)
    }
}

pub fn load(flags: &Flags) -> Result<Config, consul_mine_yaml::Error> {
    let file = AgentFile::load(flags.config.as_deref())?;
    let salt_dir = flags.salt_config_dir.clone().map(Some).or(file.salt_config_dir);
    let secret_rules = SecretRules { secret: file.secret_grains, public: file.public_grains };
    let define = |(name, OwnSpelling(spelling))| (FunctionName::clone(&name), spelling.define(&name));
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
        functions: file.mine_functions.map(|all| all.into_iter().map(define).collect()),
        secrets: Secrets::new(&secret_rules),
        secret_rules,
        require_grains: file.require_grains,
        ignored: IgnoredInterfaces::new(&file.ignore_interfaces),
        salt_dir: salt_dir.unwrap_or_else(|| Some(salt_call::DEFAULT_FOLDER.into())),
        salt_call: file.salt_call.unwrap_or_else(|| SaltCall::default().program),
        pace: PaceSection { interval: file.interval, timeout: file.timeout },
        schedule: file.schedule,
    })
}

#[cfg(test)]
pub(crate) mod tests;
