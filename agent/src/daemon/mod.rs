//! `run`: the loop that connects the host to its files, its collectors, its socket and its publisher.

mod announce;
mod commands;
mod edits;
mod health;
mod inputs;
mod publishing;
mod waiter;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use announce::{Announcer, notify};
use consul_mine_cli::{ConnectionFlags, Failure, Kind, unix_time};
use consul_mine_target::Grains;
use edits::Edits;
use health::Troubles;
use publishing::{Destination, Farewell, Publishing};
use sd_notify::NotifyState;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};
use tracing::{debug, info, warn};
use waiter::Waiter;

use crate::control::{Asked, Reply, Request, Server};
use crate::host::{Host, Job};
use crate::publish::Order;
use crate::state::StateDir;
use crate::{collect, config, gather};

/// How often the grains files and the network interfaces are looked at.
const POLL: Duration = Duration::from_secs(1);
/// How long the first publication waits for the first values, so that most hosts appear in one step.
const FIRST_VALUES: Duration = Duration::from_millis(250);

struct Daemon {
    flags: config::Flags,
    connection: ConnectionFlags,
    dir: StateDir,
    host: Host,
    troubles: Troubles,
    edits: Edits,
    runs: gather::Runs,
    system_grains: JoinSet<Grains>,
    orders: watch::Sender<Order>,
    publishing: Publishing,
    waiters: Vec<(Waiter, oneshot::Sender<Reply>)>,
    announcer: Announcer,
}

pub async fn run(flags: config::Flags, connection: ConnectionFlags, state_dir: &Path) -> Result<(), Failure> {
    let listen = |kind| signal(kind).map_err(Failure::usage);
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let (mut hangup, mut restart) = (listen(SignalKind::hangup())?, listen(SignalKind::user_defined2())?);
    let mut daemon = Daemon::start(flags, connection, state_dir).await?;
    let mut server = Server::start(state_dir)?;
    notify(&[NotifyState::Ready]);

    let watchdog = announce::watchdog_period();
    let mut poll = interval(watchdog.map_or(POLL, |period| period.min(POLL)));
    poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut has_news = true;
    let farewell = loop {
        if has_news {
            daemon.settle();
        }
        has_news = true;
        let wake = daemon.next_wake();
        tokio::select! {
            _ = terminate.recv() => break Farewell::Withdraw,
            _ = interrupt.recv() => break Farewell::Withdraw,
            _ = restart.recv() => break Farewell::Stay,
            _ = hangup.recv() => daemon.reload(),
            Some(asked) = server.requests.recv() => daemon.answer(asked),
            Some(Ok((outcome, job))) = daemon.runs.join_next() => daemon.finish(&job, outcome),
            Some(Ok(grains)) = daemon.system_grains.join_next() => daemon.take_system_grains(grains),
            changed = daemon.publishing.reports.changed() => {
                changed.map_err(|_| Failure::new(Kind::No, "the publisher has ended"))?;
            }
            () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
            _ = poll.tick() => {
                has_news = daemon.poll();
                if watchdog.is_some() {
                    notify(&[NotifyState::Watchdog]);
                }
            }
        }
    };
    notify(&[NotifyState::Stopping]);
    daemon.publishing.stop(farewell);
    if farewell == Farewell::Stay {
        info!("leaving the session for the next start");
    }
    // Dropping a run kills its processes.
    daemon.runs.shutdown().await;
    Ok(())
}

impl Daemon {
    async fn start(
        flags: config::Flags,
        connection: ConnectionFlags,
        state_dir: &Path,
    ) -> Result<Self, Failure> {
        let config = config::load(&flags).map_err(Failure::usage)?;
        let destination = Destination::new(&config, &connection)?;
        let (dir, mut troubles) = (StateDir::open(state_dir)?, Troubles::default());
        let saved = dir.state(&config.id).load(&mut troubles.notices)?;
        let sessions = dir.sessions(&config.id, &mut troubles.notices)?;
        let mut host = Host::new(config, gather::native_grains()?, saved).map_err(Failure::usage)?;
        info!(
            "starting {} as {}, with Consul at {}",
            env!("CARGO_PKG_VERSION"),
            host.config().id,
            destination.client.address()
        );

        let mut runs = JoinSet::new();
        gather::start_due(&mut host, &mut runs);
        let (deadline, mut replaced_sent) = (Instant::now() + FIRST_VALUES, false);
        while let Ok(Some(Ok((outcome, job)))) = tokio::time::timeout_at(deadline, runs.join_next()).await {
            replaced_sent |= host.finish(&job, outcome, unix_time());
        }
        let orders = watch::Sender::new(order(&host, 0));
        let publishing = Publishing::start(destination, orders.subscribe(), sessions);
        let (edits, system_grains, waiters, announcer) = Default::default();
        let daemon = Self {
            flags,
            connection,
            dir,
            host,
            troubles,
            edits,
            runs,
            system_grains,
            orders,
            publishing,
            waiters,
            announcer,
        };
        if replaced_sent {
            daemon.save_after_collection();
        }
        Ok(daemon)
    }

    /// Acts on whatever has changed: starts runs, gives the publisher its order, and answers who can be answered.
    fn settle(&mut self) {
        gather::start_due(&mut self.host, &mut self.runs);
        let mut revision = self.orders.borrow().revision;
        for (waiter, _) in &mut self.waiters {
            revision += u64::from(waiter.claim(&self.host, revision + 1));
        }
        let order = order(&self.host, revision);
        if *self.orders.borrow() != order {
            self.orders.send_replace(order);
        }

        let report = self.publishing.reports.borrow_and_update().clone();
        let status =
            health::status(&self.host, &report, &self.troubles, self.publishing.destination.client.address());
        for (waiter, reply) in std::mem::take(&mut self.waiters) {
            let Some(outcome) = waiter.outcome(&self.host, &report, Instant::now()) else {
                self.waiters.push((waiter, reply));
                continue;
            };
            let mut status = status.clone();
            let _ = reply.send(match outcome {
                Err(failure) if !waiter.is_for_status() => Err(failure),
                Err(failure) if !status.problems.contains(&failure) => {
                    status.problems.insert(0, failure);
                    Ok(status)
                }
                _ => Ok(status),
            });
        }
        self.announcer.update(status, health::obstacle(&self.host, &report), &report);
    }

    fn next_wake(&self) -> Option<Instant> {
        let report = self.publishing.reports.borrow();
        let deadlines = self.waiters.iter().map(|(waiter, _)| waiter.deadline(&self.host, &report));
        deadlines.chain(self.host.functions.next_due()).min()
    }

    fn answer(&mut self, Asked { request, timeout, reply }: Asked) {
        // An import has to know which of its grains the files define, and often follows an edit at once.
        if matches!(request, Request::Update | Request::Import(_)) {
            self.read_grains_files();
        }
        if matches!(request, Request::Update) {
            self.read_network();
            self.ask_system_grains();
        }
        let file = self.dir.state(&self.host.config().id);
        match commands::apply(request, &mut self.host, &file) {
            Ok(purpose) => self.waiters.push((Waiter::new(purpose, Instant::now(), timeout), reply)),
            Err(failure) => _ = reply.send(Err(failure)),
        }
    }

    fn finish(&mut self, job: &Job, outcome: Result<Value, collect::Error>) {
        debug!("{} {}", job.name, if outcome.is_ok() { "ran" } else { "failed" });
        if self.host.finish(job, outcome, unix_time()) {
            self.save_after_collection();
        }
    }

    /// Should this fail, the sent value comes back at the next start, until it is collected again.
    fn save_after_collection(&self) {
        if let Err(failure) = self.dir.state(&self.host.config().id).save(self.host.saved()) {
            warn!("{failure}");
        }
    }
}

fn order(host: &Host, revision: u64) -> Order {
    Order { desired: host.missing_grains().is_empty().then(|| Arc::new(host.desired())), revision }
}
