//! From nothing to the first publication.
//!
//! A restarted agent has only until its session expires. So it waits briefly for whatever it has a last good
//! copy of, and starts from that copy. It renews nothing before it knows what to publish, so an agent that
//! hangs at each start expires.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::{ConnectionFlags, Failure};
use consul_mine_publish::Desired;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::info;

use super::destination::{Connection, Destination};
use super::disk::Disk;
use super::follow::Follower;
use super::inputs::last_good_file;
use super::machine::Machine;
use super::publishing::Publishing;
use super::service::{self, Service};
use super::troubles::{Topic, Troubles};
use super::{Daemon, finish};
use crate::collect::{Names, hostname};
use crate::config::{self, Config};
use crate::control::Server;
use crate::gather::{self, Jobs};
use crate::host::{Host, Native};
use crate::ready::Verdict;
use crate::state::{self, HostFiles, Saved, StateDir};
use crate::{clock, salt};

/// How long the first publication waits for the first values, so that most hosts appear in one step.
const FIRST_VALUES: Duration = Duration::from_millis(250);
const NAMES_PATIENCE: Duration = Duration::from_secs(1);

pub async fn start(
    flags: config::Flags,
    connection_flags: ConnectionFlags,
    state_dir: &Path,
) -> Result<Daemon, Failure> {
    let flags = (flags, connection_flags);
    let (config, connection) = load_config(flags.clone()).await?;
    let dir = StateDir::open(state_dir)?;
    let (last_id, last) = state::last_saved(state_dir);
    let (native, has_fresh_names) = look_up(config.clone(), last.names.clone()).await?;
    let mut troubles = Troubles::default();
    let last = read_inputs(&config, last, &mut troubles).await?;
    let id = gather::identify(&config, &last, last_id.as_ref(), &native.names.minion_id)
        .map_err(Failure::usage)?;

    let (host_files, mut notices) = (HostFiles::new(state_dir, &id), Vec::new());
    let (saved, sessions) = host_files.load(&mut notices)?;
    let mut host =
        Host::new(id, config.clone(), native, saved.with_inputs_of(last)).map_err(Failure::usage)?;
    let address = connection.client.address();
    info!("starting {} as {}, with Consul at {address}", env!("CARGO_PKG_VERSION"), host.id());
    troubles.set(Topic::SetAside, notices);
    troubles.set(Topic::Variables, connection.settings.ignored_variables());

    // A report that is made from here on finds the socket.
    let server = Server::start(state_dir)?;
    let mut disk = Disk::new(dir, host_files, sessions.clone());
    disk.take_waiting_report(&mut host);
    host.end_drain(consul_mine_cli::unix_time(), clock::uptime_ms);

    let destination = Arc::new(Destination::new(connection.clone(), &host));
    let verdict = match config.ready {
        Some(_) => service::published_verdict(&destination, &sessions).await,
        None => Verdict::Ready,
    };
    let mut service = Service::start(config.ready.as_ref(), &connection.client, verdict);
    let jobs = collect_first_values(&mut host, &mut service).await;

    let (inputs, mut machine) = (mpsc::unbounded_channel(), Machine::new(&host.native().names));
    if !has_fresh_names {
        machine.look_up(&host.native().names);
    }
    let is_of_another_boot =
        host.saved().answer.as_ref().is_some_and(|answer| answer.boot != host.native().boot);
    Ok(Daemon {
        is_answer_stale: is_of_another_boot && sessions.is_empty(),
        publishing: Publishing::start(destination.clone(), sessions, host.saved().eviction_undone)?,
        follower: Follower::start(&host, &inputs.0),
        is_reloading: false,
        waiters: Vec::new(),
        status_line: Default::default(),
        machine,
        flags,
        host,
        jobs,
        service,
        destination,
        disk,
        server,
        inputs,
        troubles,
    })
}

/// Reads `grains_file`, and sees whether the host is a minion. Salt is asked later, so that a restart leaves no gap.
async fn read_inputs(config: &Config, last: Saved, troubles: &mut Troubles) -> Result<Saved, Failure> {
    let mut saved = last.with_inputs(config, None);
    if let Some(folder) = &config.salt_dir {
        saved.is_minion = timeout(gather::PATIENCE, salt::is_minion(folder)).await.unwrap_or(true);
        saved.answer.take_if(|_| !saved.is_minion);
    }
    let Some(path) = &config.grains_file else { return Ok(saved) };
    let grains = gather::read_grains_file(path).await;
    match grains.and_then(|grains| Desired::new(&grains, &[]).map(|_| grains)) {
        Ok(grains) => return Ok(saved.with_inputs(config, Some(grains))),
        Err(cause) if saved.grains_file.is_none() => return Err(Failure::usage(cause)),
        Err(cause) => troubles.set(Topic::GrainsFile, [last_good_file(cause)]),
    }
    Ok(saved)
}

pub(super) async fn load_config(
    (flags, connection): (config::Flags, ConnectionFlags),
) -> Result<(Arc<Config>, Connection), Failure> {
    let load = spawn_blocking(move || {
        let config = config::load(&flags).map_err(Failure::usage)?;
        let connection = Connection::new(&config, &connection)?;
        Ok((Arc::new(config), connection))
    });
    load.await.map_err(Failure::usage)?
}

/// Also says whether the resolver was heard in time.
async fn look_up(config: Arc<Config>, last: Option<Names>) -> Result<(Native, bool), Failure> {
    let last = last.filter(|last| last.short == hostname::short());
    let patience = if last.is_some() { NAMES_PATIENCE } else { Duration::MAX };
    let fallback = last.clone().unwrap_or_default();
    let (names, are_fresh) =
        match timeout(patience, spawn_blocking(move || Names::look_up(last.as_ref()))).await {
            Ok(names) => (names.map_err(Failure::usage)?, true),
            Err(_) => (fallback, false),
        };
    let native = spawn_blocking(move || gather::native(&config, names)).await.map_err(Failure::usage)??;
    Ok((native, are_fresh))
}

async fn collect_first_values(host: &mut Host, service: &mut Service) -> Jobs {
    let (mut jobs, deadline) = (Jobs::new(), Instant::now() + FIRST_VALUES);
    gather::start_due(host, &mut jobs);
    while let Ok(Some(Ok((outcome, job)))) = timeout_at(deadline, jobs.join_next()).await {
        finish(host, &job, outcome);
    }
    if service.verdict() == Verdict::Unchecked {
        let _ = timeout_at(deadline, service.next_verdict()).await;
    }
    jobs
}
