//! `check`: one round of collection, printed instead of published.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use consul_mine_cli::{ConnectionFlags, Failure, Kind, json_pretty, print, unix_time};
use consul_mine_client::Client;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::gather::{load_host, start_due};
use crate::publish::Content;
use crate::{config, warn};

pub async fn run(
    flags: &config::Flags,
    connection: &ConnectionFlags,
    state_dir: &Path,
) -> Result<(), Failure> {
    let mut host = load_host(flags, state_dir)?;
    // Not to connect, but so that a bad address, token file or certificate shows here too.
    Client::new(&connection.settings(&host.config().consul)?, Duration::ZERO)?;
    let mut runs = JoinSet::new();
    start_due(&mut host, &mut runs);
    for (outcome, job) in runs.join_all().await {
        host.finish(&job, outcome, unix_time());
    }

    if !host.secrets_left_out().is_empty() {
        warn(format!("left out as secret (see secret_grains): {}", host.secrets_left_out().join(", ")));
    }
    if !host.missing_grains().is_empty() {
        warn(format!(
            "require_grains would hold the host back, for want of: {}",
            host.missing_grains().join(", ")
        ));
    }
    let mut mine = BTreeMap::new();
    for (name, function) in host.desired().functions {
        match function.content {
            Content::Value(bytes) => {
                _ = mine.insert(name, serde_json::from_slice::<Value>(&bytes).map_err(Failure::usage)?)
            }
            Content::Restricted => warn(format!("{name} has allow_tgt, so only its marker is published")),
            Content::Pending => {}
        }
    }
    print(&json_pretty(&json!({"id": host.config().id, "grains": host.grains(), "mine": mine})))?;

    let failed = |name| Some(format!("{name} failed: {}", host.functions.failing(name)?.cause));
    let failures: Vec<_> = host.functions.names().filter_map(failed).collect();
    if failures.is_empty() { Ok(()) } else { Err(Failure::new(Kind::No, failures.join("\n"))) }
}
