//! Publishes a file of hosts through the same publisher as the agent, one session a host.

mod host;
mod line;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, stdin};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use consul_mine_cli::{ConnectionFlags, Failure, note, parse_duration, print};
use consul_mine_client::{Client, Settings};
use consul_mine_layout::HostId;
use consul_mine_publish::{Desired, Identity};
use host::Host;
use line::{Line, State};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

/// Hosts that publish for the first time at once. More would only queue in front of the renewals.
const STARTING_AT_ONCE: usize = 32;
/// Hosts that wait on their records. Each holds a connection, and Consul takes 200 from one address.
const WAITING_HOSTS: u64 = 100;
const REQUESTS_AT_ONCE: usize = 32;

/// Publishes each {"id", "grains", "mine"} line of FILE, prints `ready`, and renews until it is stopped.
///
/// A line may also have "state" (up, drained, unready, stopped or down), "reason", "address", "remember" and "settled",
/// and the lists "restricted", "failing", "deleted", "unready_functions", "withheld_grains" and "private_grains".
#[derive(Parser)]
struct Args {
    file: PathBuf,
    #[arg(long, default_value = "15s", value_parser = parse_duration)]
    ttl: Duration,
    /// Keep copies until a host is forgotten, and not just for two days
    #[arg(long)]
    remember: bool,
    /// Once ready, take more lines from standard input. Each replaces or adds a host, and is answered
    /// with `changed ID` when Consul has it
    #[arg(long)]
    changes: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// What a line asks for.
struct Change {
    id: HostId,
    desired: Desired,
    state: State,
}

struct Fleet {
    args: Args,
    client: Client,
    hosts: BTreeMap<HostId, Host>,
    started: u64,
}

fn main() -> ExitCode {
    consul_mine_cli::run_program(|args: Args| consul_mine_cli::block_on(run(args)))
}

async fn run(args: Args) -> Result<(), Failure> {
    let in_file = |cause| Failure::usage(format!("{}: {cause}", args.file.display()));
    let file = File::open(&args.file).map_err(|error| in_file(error.to_string()))?;
    let first =
        read_changes(BufReader::new(file), args.remember).collect::<Result<_, _>>().map_err(in_file)?;
    let client = Client::new(&args.connection.settings(&Settings::default())?, Duration::from_secs(10))?
        .with_requests_at_once(REQUESTS_AT_ONCE);
    let mut fleet = Fleet { args, client, hosts: BTreeMap::new(), started: 0 };
    fleet.apply(first).await?;

    let listen = |kind| signal(kind).map_err(Failure::usage);
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    print("ready\n")?;
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        Err(failure) = fleet.follow_stdin(), if fleet.args.changes => return Err(failure),
    }
    let sessions_lost: u64 = fleet.hosts.values().map(Host::sessions_lost).sum();
    // A host that cannot withdraw expires.
    JoinSet::from_iter(fleet.hosts.into_values().map(Host::stop)).join_all().await;
    note(format_args!("sessions lost: {sessions_lost}"));
    Ok(())
}

fn read_changes(input: impl BufRead, remember: bool) -> impl Iterator<Item = Result<Change, String>> {
    let parse = move |text: std::io::Result<String>| {
        let line: Line = serde_json::from_str(&text.map_err(|error| error.to_string())?)
            .map_err(|error| error.to_string())?;
        Ok(Change { desired: line.desired(remember)?, id: line.id, state: line.state })
    };
    let lines =
        (1..).zip(input.lines()).filter(|(_, text)| !text.as_ref().is_ok_and(|text| text.trim().is_empty()));
    lines.map(move |(number, text)| parse(text).map_err(|cause: String| format!("line {number}: {cause}")))
}

impl Fleet {
    async fn follow_stdin(&mut self) -> Result<(), Failure> {
        let (sender, mut changes) = mpsc::unbounded_channel();
        let remember = self.args.remember;
        std::thread::spawn(move || {
            for change in read_changes(stdin().lock(), remember) {
                let _ = sender.send(change);
            }
        });
        while let Some(change) = changes.recv().await {
            let change = change.map_err(|cause| Failure::usage(format!("standard input: {cause}")))?;
            let answer = format!("changed {}\n", change.id);
            self.apply(vec![change]).await?;
            print(&answer)?;
        }
        Ok(())
    }

    /// Returns when Consul has all the changes.
    async fn apply(&mut self, changes: Vec<Change>) -> Result<(), Failure> {
        let mut under_way = JoinSet::new();
        for change in changes {
            let host = self.hosts.remove(&change.id).unwrap_or_else(|| self.start(&change.id));
            under_way.spawn(change.make(host));
            if under_way.len() == STARTING_AT_ONCE
                && let Some(Ok(made)) = under_way.join_next().await
            {
                self.hosts.extend(made?);
            }
        }
        for made in under_way.join_all().await {
            self.hosts.extend(made?);
        }
        Ok(())
    }

    fn start(&mut self, id: &HostId) -> Host {
        let prefix = self.args.connection.prefix(None);
        let identity =
            Identity { prefix, id: id.clone(), ttl: self.args.ttl, node: None, machine: id.to_string() };
        self.started += 1;
        Host::start(&self.client, identity, self.started, self.started <= WAITING_HOSTS)
    }
}

impl Change {
    /// Returns the host if it runs on.
    async fn make(self, mut host: Host) -> Result<Option<(HostId, Host)>, Failure> {
        host.publish(self.desired).await?;
        match self.state {
            State::Stopped => host.stop().await?,
            State::Down => host.die().await?,
            State::Up | State::Drained | State::Unready => return Ok(Some((self.id, host))),
        }
        Ok(None)
    }
}
