//! From nothing to the first publication.
//!
//! A restarted agent has only until its session expires. So it waits briefly for whatever it has a last good
//! copy of, and starts from that copy. It renews nothing before it knows what to publish, so an agent that
//! hangs at each start expires.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::{ConnectionFlags, Failure};
use consul_mine_layout::HostId;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::info;

use super::destination::{Connection, Destination};
use super::follow::{self, Follower, Loaded};
use super::machine::Machine;
use super::publishing::{Plan, Publishing};
use super::service::{self, Service};
use super::store::Store;
use super::troubles::{Topic, Troubles};
use super::{Daemon, finish, order};
use crate::collect::{Names, hostname};
use crate::config::{self, Config};
use crate::control::Server;
use crate::files::{self, Pipes, Reading};
use crate::gather::{self, Jobs};
use crate::host::{Host, Native};
use crate::ready::Verdict;
use crate::state::{self, StateDir};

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
    let state::Saved { files, names, .. } = state::last_saved(state_dir);
    let last = Reading::saved(files);
    let (mut reading, (native, has_fresh_names)) =
        tokio::try_join!(read_files(config.clone(), last.clone()), survey(config.clone(), names))?;
    let id = match identify(&config, &reading, &native) {
        Err(cause) if last.is_of(&config) => {
            reading = last.standing_in(cause);
            identify(&config, &reading, &native)
        }
        outcome => outcome,
    };
    let id = id.map_err(Failure::usage)?;

    let (host_files, mut notices) = (dir.files_of(&id), Vec::new());
    let (saved, sessions) = host_files.load(&mut notices)?;
    let mut host = Host::new(id, config.clone(), &reading, native, saved).map_err(Failure::usage)?;
    let address = connection.client.address();
    info!("starting {} as {}, with Consul at {address}", env!("CARGO_PKG_VERSION"), host.id());
    let mut troubles = Troubles::default();
    troubles.set(Topic::SetAside, notices);
    troubles.set(Topic::Variables, connection.settings.ignored_variables());

    // A report that is made from here on finds the socket.
    let server = Server::start(state_dir)?;
    let mut store = Store::new(dir, host_files, sessions.clone());
    store.take_waiting_report(&mut host);
    host.end_drain_at(consul_mine_cli::unix_time());

    let destination = Arc::new(Destination::new(connection.clone(), &host));
    let verdict = match config.ready {
        Some(_) => service::published_verdict(&destination, &sessions).await,
        None => Verdict::Ready,
    };
    let mut service = Service::start(config.ready.as_ref(), &connection.client, verdict);
    let jobs = collect_first_values(&mut host, &mut service).await;

    let plan = Plan { destination: destination.clone(), order: order(&host, &service, 0) };
    let loaded = Loaded { config, connection, reading: Arc::new(reading) };
    let (errands, inputs) = Follower::start(flags, &loaded);
    let mut daemon = Daemon {
        machine: Machine::new(&host.native().names),
        publishing: Publishing::start(plan, sessions)?,
        reading: loaded.reading.clone(),
        is_reloading: false,
        waiters: Vec::new(),
        status_line: Default::default(),
        host,
        jobs,
        service,
        destination,
        store,
        server,
        errands,
        inputs,
        troubles,
    };
    daemon.note_reading(loaded.reading);
    if !has_fresh_names {
        daemon.survey_machine();
    }
    Ok(daemon)
}

async fn load_config(
    (flags, connection): (config::Flags, ConnectionFlags),
) -> Result<(Arc<Config>, Connection), Failure> {
    let load = spawn_blocking(move || {
        let config = config::load(&flags).map_err(Failure::usage)?;
        let connection = Connection::new(&config, &connection)?;
        Ok((Arc::new(config), connection))
    });
    load.await.map_err(Failure::usage)?
}

async fn read_files(config: Arc<Config>, last: Reading) -> Result<Reading, Failure> {
    let patience = if last.is_of(&config) { follow::PATIENCE } else { Duration::MAX };
    let fallback = last.clone();
    match timeout(patience, spawn_blocking(move || files::read(&config, Some(&last), Pipes::Refuse))).await {
        Ok(read) => read.map_err(Failure::usage)?.map_err(Failure::usage),
        Err(_) => Ok(fallback.standing_in(follow::BLOCKED.into())),
    }
}

/// Also says whether the resolver was heard in time.
async fn survey(config: Arc<Config>, last: Option<Names>) -> Result<(Native, bool), Failure> {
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

/// The host's id, unless the files give none that can be used, or more grains than Consul takes.
fn identify(config: &Arc<Config>, reading: &Reading, native: &Native) -> Result<HostId, String> {
    let id = reading.files.id(config, &native.names.minion_id).map_err(|error| error.to_string())?;
    Host::new(id.clone(), config.clone(), reading, native.clone(), Default::default()).map(|_| id)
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
