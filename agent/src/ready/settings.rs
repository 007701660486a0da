//! The `ready:` section of `agent.yaml`.

use std::collections::BTreeSet;
use std::time::Duration;

use consul_mine_cli::parse_duration;
use consul_mine_layout::FunctionName;
use serde::Deserialize;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Settings {
    /// A shell command that exits 0 when the host is ready.
    pub command: Option<String>,
    /// A service whose checks on the local Consul client have to pass.
    pub service: Option<String>,
    pub interval: Duration,
    /// A command that takes longer has failed.
    pub timeout: Duration,
    /// What to hold back while the host is not ready. With none, the whole host.
    pub functions: BTreeSet<FunctionName>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    command: Option<String>,
    service: Option<String>,
    interval: Option<String>,
    timeout: Option<String>,
    #[serde(default)]
    functions: BTreeSet<FunctionName>,
}

impl TryFrom<Written> for Settings {
    type Error = String;

    fn try_from(Written { command, service, interval, timeout, functions }: Written) -> Result<Self, String> {
        if command.is_none() && service.is_none() {
            return Err("give a `command`, a `service`, or both".into());
        }
        if command.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err("`command` is empty, and would always pass".into());
        }
        if service.as_deref().is_some_and(|name| !is_service_name(name)) {
            return Err("`service` has to be a name of letters, digits, `-`, `_`, `.` and `:`".into());
        }
        let interval = duration("interval", interval, DEFAULT_INTERVAL)?;
        let timeout = duration("timeout", timeout, DEFAULT_TIMEOUT)?;
        Ok(Self { command, service, interval, timeout, functions })
    }
}

/// The name goes into a URL.
fn is_service_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c))
}

fn duration(key: &str, text: Option<String>, default: Duration) -> Result<Duration, String> {
    match text.as_deref().map_or(Ok(default), parse_duration) {
        Ok(duration) if duration < MIN_INTERVAL => {
            Err(format!("`{key}` has to be at least {MIN_INTERVAL:?}"))
        }
        Ok(duration) => Ok(duration),
        Err(cause) => Err(format!("{key}: {cause}")),
    }
}
