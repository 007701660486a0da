//! Where values come from: the native collectors, and `salt-call` for every other function.

mod args;
mod blocking;
mod command;
mod file;
pub mod grains;
pub(crate) mod hostname;
mod interfaces;
mod lookup;
mod netlink;
mod network;
pub(crate) mod process;
pub mod salt_call;
pub mod secrets;
mod usage;

use std::time::Duration;

use consul_mine_layout::MAX_VALUE_BYTES;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use args::Args;
pub(crate) use args::truthy;
pub use hostname::Names;
pub use network::{IgnoredInterfaces, default_address};
pub use salt_call::SaltCall;
pub use secrets::{Screened, SecretRules, Secrets};

/// How much of a file or of a child's output is read. It is more than a value may hold, since `salt-call`
/// escapes text to three times its size, and so that a near miss can be reported with its size.
const MAX_READ: usize = 4 * MAX_VALUE_BYTES;

/// A Salt function and its arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub function: String,
    #[serde(default)]
    pub args: Vec<Value>,
    #[serde(default)]
    pub kwargs: Map<String, Value>,
}

impl Call {
    /// A call with no arguments.
    pub fn new(function: impl Into<String>) -> Self {
        Self { function: function.into(), args: Vec::new(), kwargs: Map::new() }
    }

    /// Whether the result depends on the network interfaces.
    pub fn reads_network(&self) -> bool {
        const NAMES: &str = "ip_addrs ipaddrs ip_addrs6 ipaddrs6 interfaces interface interface_ip hw_addr hwaddr \
            subnets subnets6 in_subnet ip_networks ip_networks6";
        self.function.strip_prefix("network.").is_some_and(|name| NAMES.split(' ').any(|known| known == name))
    }

    /// Whether an argument is an `sdb://` address. A minion puts its value in its place when it reads its config.
    fn has_sdb_address(&self) -> bool {
        let is_sdb_address = |value| any_text(value, |text| text.starts_with("sdb://"));
        !self.function.starts_with("sdb.") && self.args.iter().chain(self.kwargs.values()).any(is_sdb_address)
    }

    /// Whether the agent may make this call for a minion, whose pillar it does not know.
    pub fn shows_nothing_private(&self) -> bool {
        const CALLS: &str = "network.ip_addrs network.ipaddrs network.ip_addrs6 network.ipaddrs6 \
            network.interfaces network.interface_ip network.get_hostname network.get_fqdn test.ping ssh.host_keys";
        CALLS.split(' ').any(|name| name == self.function) && !self.has_sdb_address()
    }

    /// Drops the arguments of a minion's call that the agent will not make, since they may hold passwords.
    pub fn drop_private_arguments(&mut self) {
        if !self.shows_nothing_private() {
            self.args.clear();
            self.kwargs.clear();
        }
    }

    /// Whether its output has to stay out of the log.
    fn is_quiet(&self) -> bool {
        self.kwargs.get("output_loglevel").is_some_and(|level| level == "quiet")
            || self.kwargs.get("hide_output").is_some_and(truthy)
    }

    /// Whether the result depends on the grains.
    pub fn reads_grains(&self) -> bool {
        self.function.starts_with("grains.")
    }
}

/// Whether any text in the value, at any depth, passes the test.
fn any_text(value: &Value, test: fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, test)),
        Value::Object(entries) => entries.values().any(|item| any_text(item, test)),
        _ => false,
    }
}

/// What a call may draw on.
#[derive(Clone, Default)]
pub struct Context {
    /// Already merged and filtered.
    pub grains: Map<String, Value>,
    pub salt: SaltCall,
    pub ignored: IgnoredInterfaces,
    /// The last good ones, for when the resolver does not answer.
    pub names: Names,
}

/// Makes the call without blocking the runtime. Running out of time, or dropping the future, kills whatever
/// processes the call started.
pub async fn run(call: &Call, context: &Context, limit: Duration) -> Result<Value, Error> {
    let work = async {
        match native(call, context).await {
            Err(Error::NeedsSalt(what)) => context.salt.run(call, what).await,
            outcome => outcome,
        }
    };
    within_limits(work, limit).await
}

/// Like [`run`], but a call that is not native ends with [`Error::NeedsSalt`].
pub async fn run_native(call: &Call, context: &Context, limit: Duration) -> Result<Value, Error> {
    within_limits(native(call, context), limit).await
}

async fn within_limits(
    work: impl Future<Output = Result<Value, Error>>,
    limit: Duration,
) -> Result<Value, Error> {
    let value = tokio::time::timeout(limit, work).await.map_err(|_| Error::TimedOut(limit))??;
    match value.to_string().len() {
        size if size > MAX_VALUE_BYTES => Err(Error::TooLarge(size as u64)),
        _ => Ok(value),
    }
}

async fn native(call: &Call, context: &Context) -> Result<Value, Error> {
    if call.has_sdb_address() {
        return Err(Error::Failed(
            "only the minion can resolve an sdb address; use the Salt extension".into(),
        ));
    }
    let collector: fn(&Call, &Context) -> Result<Value, Error> = match call.function.as_str() {
        "test.ping" => return Args::bind(call, &[]).map(|_| true.into()),
        "grains.get" | "grains.fetch" => return lookup::get(call, &context.grains),
        "grains.item" => return lookup::item(call, &context.grains),
        "grains.items" => return lookup::items(call, &context.grains),
        "cmd.run" => return command::run(call).await,
        "network.ip_addrs" | "network.ipaddrs" => network::ip_addrs,
        "network.ip_addrs6" | "network.ipaddrs6" => network::ip_addrs6,
        "network.interfaces" => network::interfaces,
        "network.interface_ip" => |call, _| network::interface_ip(call),
        "network.get_hostname" => |call, _| hostname::get_hostname(call),
        "network.get_fqdn" => hostname::get_fqdn,
        "disk.usage" => |call, _| usage::disks(call),
        "status.loadavg" => |call, _| usage::loadavg(call),
        "ssh.host_keys" => |call, _| file::host_keys(call),
        "file.read" => |call, _| file::read(call),
        other => return Err(Error::NeedsSalt(other.to_owned())),
    };
    let (owned, context) = (call.clone(), context.clone());
    blocking::run(call, move || collector(&owned, &context)).await
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("timed out after {}", consul_mine_cli::format_duration(*.0))]
    TimedOut(Duration),
    #[error("the value is {} bytes, over the limit of {} KiB", .0, MAX_VALUE_BYTES / 1024)]
    TooLarge(u64),
    #[error("the output is over the limit of {} KiB", MAX_VALUE_BYTES / 1024)]
    Flood,
    /// Holds the function, or its argument, that is not native.
    #[error("{0} is not native, and salt-call was not found; install Salt, or set salt_call")]
    NeedsSalt(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    fn cannot(action: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self::Failed(format!("cannot {action}: {cause}"))
    }
}

#[cfg(test)]
mod tests;
