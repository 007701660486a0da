//! `check`: one round of collection, printed instead of published.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use consul_mine_cli::{ConnectionFlags, Failure, Kind, json_pretty, print, unix_time};
use consul_mine_client::Client;
use consul_mine_publish::Content;
use serde_json::{Value, json};

use crate::gather::{Jobs, load_host, start_due};
use crate::host::Host;
use crate::{config, warn};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Also print where each grain and each function came from
    #[arg(long)]
    sources: bool,
}

pub async fn run(
    flags: &Flags,
    config: &config::Flags,
    connection: &ConnectionFlags,
    state_dir: &Path,
) -> Result<(), Failure> {
    let mut host = load_host(config, state_dir).await?;
    // Not to connect, but so that a bad address, token file or certificate shows here too.
    Client::new(&connection.settings(&host.config().consul)?, config::REQUEST_DEADLINE)?;
    run_each_once(&mut host).await;

    let grains = &host.merged().grains;
    let secret: Vec<_> =
        grains.withheld.iter().filter(|path| !grains.private.contains(path)).cloned().collect();
    if !secret.is_empty() {
        warn(format!("left out as secret (see secret_grains and public_grains): {}", secret.join(", ")));
    }
    if !grains.private.is_empty() {
        warn(format!(
            "left out as private; public_grains publishes those that it lists: {}",
            grains.private.join(", ")
        ));
    }
    host.waiting_notice().iter().for_each(warn);
    let missing = host.missing_grains();
    if !missing.is_empty() {
        warn(format!("require_grains would hold the host back, for want of: {}", missing.join(", ")));
    }
    let mut document = json!({"id": host.id(), "grains": grains.public, "mine": values(&host)?});
    if flags.sources {
        let functions: BTreeMap<_, _> =
            host.names().filter_map(|name| Some((name, host.provenance(name)?.0))).collect();
        document["sources"] = json!({"grains": grains.sources, "mine": functions});
    }
    print(&json_pretty(&document))?;

    let failed = |name| Some(format!("{name} failed: {}", host.failing(name)?.cause));
    let faults =
        host.saved().answer.iter().flat_map(|answer| &answer.faults).map(|fault| fault.cause.clone());
    let failures: Vec<_> = host.names().filter_map(failed).chain(host.crowding()).chain(faults).collect();
    if failures.is_empty() { Ok(()) } else { Err(Failure::new(Kind::No, failures.join("\n"))) }
}

async fn run_each_once(host: &mut Host) {
    let mut jobs = Jobs::new();
    host.runs.rerun_urgently();
    let mut busy: BTreeSet<_> = host.names().filter(|name| host.runs.is_busy(name)).cloned().collect();
    while !busy.is_empty() {
        start_due(host, &mut jobs);
        let Some(Ok((outcome, job))) = jobs.join_next().await else { return };
        host.finish(&job, outcome, unix_time());
        if !host.runs.is_busy(&job.name) {
            host.runs.retire(&job.name);
            busy.remove(&job.name);
        }
    }
}

fn values(host: &Host) -> Result<Value, Failure> {
    let mut mine = json!({});
    for (name, function) in host.published() {
        match function.content {
            Content::Value(bytes) => {
                mine[name.as_str()] = serde_json::from_slice(&bytes).map_err(Failure::usage)?
            }
            Content::Restricted => {
                warn(format!("{name} stays with the Salt master, so only its marker is published"))
            }
            Content::Pending | Content::NoValue => {}
        }
    }
    Ok(mine)
}
