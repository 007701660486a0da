//! `run`: the loop that connects the host to Salt, its collectors, its socket and its publisher.

mod commands;
mod destination;
mod disk;
mod follow;
mod health;
mod inputs;
mod machine;
mod publishing;
mod service;
mod signals;
mod start;
mod systemd;
mod troubles;
mod waiter;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::{ConnectionFlags, Failure, Kind, unix_time};
use consul_mine_publish::Order;
use destination::Destination;
use disk::Disk;
use follow::{Follower, Input};
use health::Health;
use machine::Machine;
use publishing::Publishing;
use sd_notify::NotifyState;
use serde_json::Value;
use service::Service;
use signals::{Ending, Endings};
use systemd::{StatusLine, notify};
use tokio::signal::unix::{Signal, SignalKind};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};
use tracing::{debug, info};
use troubles::{Topic, Troubles};
use waiter::Waiter;

use crate::control::{Asked, Reply, Request, Server};
use crate::host::{Host, Job};
use crate::{clock, collect, config, gather};

/// How often the loop turns when nothing happens. Waking up is most of what an idle agent costs.
const TICK: Duration = Duration::from_secs(2);
/// The publisher beats every second. After this long it counts as stuck.
const PUBLISHER_SILENCE: Duration = Duration::from_secs(3);
/// How long an agent that is told to end may go on starting, so that it can withdraw.
const START_GRACE: Duration = Duration::from_secs(2);

struct Daemon {
    host: Host,
    jobs: gather::Jobs,
    service: Service,
    machine: Machine,
    flags: (config::Flags, ConnectionFlags),
    /// Salt's answer is from another boot, and Salt has yet to be asked in this one.
    is_answer_stale: bool,
    is_reloading: bool,
    follower: Follower,
    inputs: (mpsc::UnboundedSender<Input>, mpsc::UnboundedReceiver<Input>),
    destination: Arc<Destination>,
    publishing: Publishing,
    // The socket goes before the lock that guards it.
    server: Server,
    disk: Disk,
    waiters: Vec<(Waiter, oneshot::Sender<Reply>)>,
    troubles: Troubles,
    status_line: StatusLine,
}

pub async fn run(
    flags: config::Flags,
    mut connection: ConnectionFlags,
    state_dir: &Path,
) -> Result<(), Failure> {
    // The Salt extension puts the token that the master has granted there.
    connection.fallback_token_file = Some(state_dir.join("token"));
    let (mut endings, hangup) = (Endings::listen()?, signals::listen(SignalKind::hangup())?);
    let mut starting = Box::pin(start::start(flags, connection, state_dir));
    let (mut daemon, ending) = tokio::select! {
        daemon = &mut starting => {
            let mut daemon = daemon?;
            let ending = daemon.serve(endings, hangup).await?;
            (daemon, ending)
        }
        ending = endings.next() => match timeout(START_GRACE, starting).await {
            Ok(daemon) => (daemon?, ending),
            Err(_) => return Ok(()),
        },
    };
    daemon.stop(ending).await;
    Ok(())
}

impl Daemon {
    async fn serve(&mut self, mut endings: Endings, mut hangup: Signal) -> Result<Ending, Failure> {
        notify(&[NotifyState::Ready]);
        let watchdog = systemd::watchdog_period();
        let mut ticks = interval(watchdog.map_or(TICK, |period| period.min(TICK)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut has_news, mut wake) = (true, None);
        loop {
            if has_news {
                self.settle();
                wake = self.next_wake();
            }
            has_news = true;
            tokio::select! {
                ending = endings.next() => return Ok(ending),
                _ = hangup.recv(), if !self.is_reloading => self.ask_for_reload(),
                Some(input) = self.inputs.1.recv() => self.take_input(input),
                // A request that follows a SIGHUP is answered by the new config.
                Some(asked) = self.server.requests.recv(), if !self.is_reloading => self.receive(asked),
                Some(Ok((outcome, job))) = self.jobs.join_next() => finish(&mut self.host, &job, outcome),
                Some(found) = self.machine.next() => self.take_names(found),
                Some(verdict) = self.service.next_verdict() => troubles::log_verdict(&verdict),
                Some(event) = self.publishing.events.recv() => troubles::log_event(event, self.host.id()),
                Ok(()) = self.publishing.sessions.changed() => {}
                changed = self.publishing.reports.changed() => {
                    changed.map_err(|_| Failure::new(Kind::No, "the publisher has ended"))?;
                }
                () = sleep_until(wake.unwrap_or_else(Instant::now)), if wake.is_some() => {}
                _ = ticks.tick() => has_news = self.tick(watchdog.is_some()),
            }
        }
    }

    /// Says whether anything has changed.
    fn tick(&mut self, has_watchdog: bool) -> bool {
        self.publishing.main_loop.beat();
        if has_watchdog && self.publishing.heartbeat.age() < PUBLISHER_SILENCE {
            notify(&[NotifyState::Watchdog]);
        }
        let network_has_changed = self.read_network();
        if self.machine.is_due(&self.host.native().names) {
            self.machine.look_up(&self.host.native().names);
        }
        self.save();
        let drain_has_ended = self.host.end_drain(unix_time(), clock::uptime_ms);
        if drain_has_ended {
            info!("undrain: its time is up");
        }
        self.disk.take_waiting_report(&mut self.host) || drain_has_ended || network_has_changed
    }

    /// Acts on whatever has changed: starts runs, gives the publisher its order, and answers who can be answered.
    fn settle(&mut self) {
        gather::start_due(&mut self.host, &mut self.jobs);
        self.save();
        let mut revision = self.publishing.revision();
        for (waiter, _) in &mut self.waiters {
            if waiter.claim(&self.host, revision + 1) {
                revision += 1;
            }
        }
        let order = self.order(revision);
        self.publishing.follow(&self.destination, order);

        let report = self.publishing.reports.borrow_and_update().clone();
        self.host.note_undone_eviction(report.eviction_undone);
        let missing = health::missing_grains(&self.host).filter(|_| !self.host.awaits_salt());
        self.troubles.set(Topic::RequiredGrains, missing);
        self.troubles.set(Topic::Upgrade, health::upgrade_notices(&self.host));
        self.troubles.set(Topic::Token, health::token_notices(&report));
        let Self { host, service, troubles, destination, .. } = &*self;
        let status =
            Health { host, report: &report, service, troubles, connection: &destination.connection }.status();
        for (waiter, reply) in std::mem::take(&mut self.waiters) {
            match waiter.outcome(&self.host, &report, Instant::now()) {
                Some(outcome) => _ = reply.send(waiter.reply(outcome, status.clone())),
                None => self.waiters.push((waiter, reply)),
            }
        }
        self.status_line.set(status.summary());
    }

    fn order(&self, revision: u64) -> Order {
        let desired = (health::missing_grains(&self.host).is_none() && !self.is_answer_stale).then(|| {
            let mut desired = self.host.desired();
            desired.no_longer_published = self.host.no_longer_published(unix_time());
            self.service.hold_back(&mut desired, self.host.saved().drain.as_ref());
            Arc::new(desired)
        });
        Order { desired, revision }
    }

    fn save(&mut self) {
        let sessions = self.publishing.sessions.borrow().clone();
        self.disk.catch_up(&mut self.host, &sessions, &mut self.server);
        let behind =
            |failure| format!("the state directory cannot be written, so `send` is refused: {failure}");
        self.troubles.set(Topic::StateDir, self.disk.failure().map(behind));
    }

    fn next_wake(&self) -> Option<Instant> {
        let report = self.publishing.reports.borrow();
        let deadlines = self.waiters.iter().map(|(waiter, _)| waiter.deadline(&self.host, &report));
        deadlines.chain(self.host.runs.next_due()).min()
    }

    fn receive(&mut self, asked: Asked) {
        if asked.request.depends_on_files() {
            self.follower.catch_up_before(asked);
        } else {
            self.answer(asked);
        }
    }

    fn answer(&mut self, Asked { request, timeout, reply }: Asked) {
        if matches!(request, Request::Update) {
            self.read_network();
            self.machine.look_up(&self.host.native().names);
        }
        let public_grains = self.host.merged().options.public_grains.clone();
        match commands::apply(request, &mut self.host, &mut |saved| self.disk.save(saved)) {
            Ok(purpose) => self.waiters.push((Waiter::new(purpose, Instant::now(), timeout), reply)),
            Err(failure) => _ = reply.send(Err(failure)),
        }
        // A secret grain that is now listed was never saved.
        if public_grains != self.host.merged().options.public_grains {
            self.follower.hurry(true);
        }
    }

    async fn stop(&mut self, ending: Ending) {
        notify(&[NotifyState::Stopping]);
        self.publishing.stop(ending).await;
        self.save();
        if ending == Ending::Stay {
            info!("leaving the session for the next start");
        }
        // Dropping a run kills its processes.
        self.jobs.shutdown().await;
    }
}

fn finish(host: &mut Host, job: &Job, outcome: Result<Value, collect::Error>) {
    debug!("{} {}", job.name, if outcome.is_ok() { "ran" } else { "gave no value" });
    if let Some(change) = host.finish(job, outcome, unix_time()) {
        troubles::log_function(change, &job.name);
    }
}
