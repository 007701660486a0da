//! Publishes a file of hosts through the agent's own publisher, one session a host.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use consul_mine_agent::config::parse_ttl;
use consul_mine_agent::publish::{Content, Desired, Identity, Order, Publisher, Report, Standing};
use consul_mine_cli::{ConnectionFlags, Failure, Kind, note, print};
use consul_mine_client::{Client, Error, Settings};
use consul_mine_layout::{FunctionName, HostId};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Hosts that publish for the first time at once. More would only queue in front of the renewals.
const STARTING_AT_ONCE: usize = 32;

/// Publishes each {"id", "grains", "mine"} line of FILE, prints `ready`, and renews until it is stopped.
#[derive(Parser)]
struct Args {
    file: PathBuf,
    #[arg(long, default_value = "15s", value_parser = parse_ttl)]
    ttl: Duration,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Deserialize)]
struct Line {
    id: HostId,
    #[serde(default)]
    grains: Map<String, Value>,
    #[serde(default)]
    mine: BTreeMap<FunctionName, Value>,
}

fn main() -> ExitCode {
    consul_mine_cli::run_program(|args: Args| consul_mine_cli::block_on(run(args)))
}

async fn run(args: Args) -> Result<(), Failure> {
    let hosts = read_hosts(&args.file)
        .map_err(|cause| Failure::usage(format!("{}: {cause}", args.file.display())))?;
    let client = Client::new(&args.connection.settings(&Settings::default())?, Duration::from_secs(10))?;
    let (stop, stopped) = watch::channel(false);
    let (mut running, mut starting) = (JoinSet::new(), JoinSet::new());
    for (seed, (id, desired)) in (0..).zip(hosts) {
        let identity =
            Identity { prefix: args.connection.prefix(None), id: id.clone(), ttl: args.ttl, node: None };
        let (_, orders) = watch::channel(Order { desired: Some(Arc::new(desired)), revision: 0 });
        let publisher =
            Publisher::new(client.clone(), identity, orders, (Vec::new(), Box::new(|_| {})), seed);
        starting.spawn(published(id, publisher.reports()));
        running.spawn(publish(publisher, stopped.clone()));
        if starting.len() == STARTING_AT_ONCE {
            starting.join_next().await.and_then(Result::ok).transpose()?;
        }
    }
    starting.join_all().await.into_iter().collect::<Result<(), _>>()?;

    let listen = |kind| signal(kind).map_err(Failure::usage);
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    print("ready\n")?;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    stop.send_replace(true);
    note(format_args!("sessions lost: {}", running.join_all().await.into_iter().sum::<u64>()));
    Ok(())
}

fn read_hosts(file: &Path) -> Result<Vec<(HostId, Desired)>, String> {
    let mut hosts = Vec::new();
    for (number, line) in
        (1..).zip(BufReader::new(File::open(file).map_err(|error| error.to_string())?).lines())
    {
        let line = line.map_err(|error| error.to_string())?;
        if !line.trim().is_empty() {
            hosts.push(parse_host(&line).map_err(|cause| format!("line {number}: {cause}"))?);
        }
    }
    Ok(hosts)
}

fn parse_host(line: &str) -> Result<(HostId, Desired), String> {
    let Line { id, grains, mine } = serde_json::from_str(line).map_err(|error| error.to_string())?;
    let mut desired = Desired::new(&grains)?;
    for (name, value) in mine {
        let content = Content::of(&value).map_err(|cause| format!("{name}: {cause}"))?;
        desired.functions.insert(name, content.into());
    }
    Ok((id, desired))
}

/// Waits for a host's first publication. It waits out an outage as an agent does, but not a denial.
async fn published(id: HostId, mut reports: watch::Receiver<Report>) -> Result<(), Failure> {
    let is_denied = |report: &Report| matches!(report.error(), Some(Error::Denied { .. }));
    let report = reports.wait_for(|report| report.standing == Standing::Published || is_denied(report)).await;
    let report = report.map_err(|_| Failure::new(Kind::No, format!("the publisher of {id} has ended")))?;
    report.error().filter(|_| is_denied(&report)).map_or(Ok(()), |error| Err(error.clone().into()))
}

/// Returns how many sessions the host lost.
async fn publish(mut publisher: Publisher<Client>, mut stopped: watch::Receiver<bool>) -> u64 {
    tokio::select! {
        never = publisher.run() => match never {},
        _ = stopped.changed() => {}
    }
    // A host that cannot withdraw expires.
    let _ = publisher.withdraw().await;
    publisher.reports().borrow().sessions_lost
}
