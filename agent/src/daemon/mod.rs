//! `run`: the loop that connects the host to its files, its collectors, its socket and its publisher.

mod announce;
mod commands;
mod destination;
mod follow;
mod health;
mod inputs;
mod machine;
mod publishing;
mod service;
mod signals;
mod start;
mod store;
mod systemd;
mod troubles;
mod waiter;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::{ConnectionFlags, Failure, Kind, unix_time};
use consul_mine_publish::Order;
use destination::Destination;
use follow::{Errand, Input};
use health::Signs;
use machine::Machine;
use publishing::{Plan, Publishing};
use sd_notify::NotifyState;
use serde_json::Value;
use service::Service;
use signals::{Endings, Farewell};
use store::Store;
use systemd::{StatusLine, notify};
use tokio::signal::unix::{Signal, SignalKind};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until, timeout};
use tracing::{debug, info};
use troubles::{Topic, Troubles};
use waiter::Waiter;

use crate::control::{Asked, Reply, Request, Server};
use crate::files::Reading;
use crate::host::{Host, Job};
use crate::{collect, config, gather};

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
    /// The last one that the host took on.
    reading: Arc<Reading>,
    is_reloading: bool,
    errands: mpsc::UnboundedSender<Errand>,
    inputs: mpsc::UnboundedReceiver<Input>,
    destination: Arc<Destination>,
    publishing: Publishing,
    // The socket goes before the lock that guards it.
    server: Server,
    store: Store,
    waiters: Vec<(Waiter, oneshot::Sender<Reply>)>,
    troubles: Troubles,
    status_line: StatusLine,
}

pub async fn run(flags: config::Flags, connection: ConnectionFlags, state_dir: &Path) -> Result<(), Failure> {
    let (mut endings, hangup) = (Endings::listen()?, signals::listen(SignalKind::hangup())?);
    let mut starting = Box::pin(start::start(flags, connection, state_dir));
    let (mut daemon, farewell) = tokio::select! {
        daemon = &mut starting => {
            let mut daemon = daemon?;
            let farewell = daemon.serve(endings, hangup).await?;
            (daemon, farewell)
        }
        farewell = endings.next() => match timeout(START_GRACE, starting).await {
            Ok(daemon) => (daemon?, farewell),
            Err(_) => return Ok(()),
        },
    };
    daemon.stop(farewell).await;
    Ok(())
}

impl Daemon {
    async fn serve(&mut self, mut endings: Endings, mut hangup: Signal) -> Result<Farewell, Failure> {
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
                farewell = endings.next() => return Ok(farewell),
                _ = hangup.recv(), if !self.is_reloading => self.ask_for_reload(),
                Some(input) = self.inputs.recv() => self.take_input(input),
                // A request that follows a SIGHUP is answered by the new config.
                Some(asked) = self.server.requests.recv(), if !self.is_reloading => self.receive(asked),
                Some(Ok((outcome, job))) = self.jobs.join_next() => finish(&mut self.host, &job, outcome),
                Some(survey) = self.machine.next() => self.take_survey(survey),
                Some(verdict) = self.service.next_verdict() => announce::verdict(&verdict),
                Some(event) = self.publishing.events.recv() => announce::publisher(event, self.host.id()),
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
            self.survey_machine();
        }
        self.save();
        let drain_has_ended = self.host.end_drain_at(unix_time());
        if drain_has_ended {
            info!("undrain: its time is up");
        }
        self.store.take_waiting_report(&mut self.host) || drain_has_ended || network_has_changed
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
        let order = order(&self.host, &self.service, revision);
        self.publishing.follow(Plan { destination: self.destination.clone(), order });

        let report = self.publishing.reports.borrow_and_update().clone();
        self.troubles.set(Topic::RequiredGrains, health::missing_grains(&self.host));
        self.troubles.set(Topic::Token, health::token_notices(&report));
        let Self { host, service, troubles, destination, .. } = &*self;
        let status =
            Signs { host, report: &report, service, troubles, connection: &destination.connection }.status();
        for (waiter, reply) in std::mem::take(&mut self.waiters) {
            match waiter.outcome(&self.host, &report, Instant::now()) {
                Some(outcome) => _ = reply.send(waiter.reply(outcome, status.clone())),
                None => self.waiters.push((waiter, reply)),
            }
        }
        self.status_line.set(status.summary());
    }

    fn save(&mut self) {
        let sessions = self.publishing.sessions.borrow().clone();
        self.store.catch_up(&mut self.host, &sessions, &mut self.server);
        let behind =
            |failure| format!("the state directory cannot be written, so `send` is refused: {failure}");
        self.troubles.set(Topic::StateDir, self.store.failure().map(behind));
    }

    fn next_wake(&self) -> Option<Instant> {
        let report = self.publishing.reports.borrow();
        let deadlines = self.waiters.iter().map(|(waiter, _)| waiter.deadline(&self.host, &report));
        deadlines.chain(self.host.runs.next_due()).min()
    }

    fn receive(&mut self, asked: Asked) {
        if asked.request.depends_on_files() {
            self.send_errand(Errand::ReadBefore(Box::new(asked)));
        } else {
            self.answer(asked);
        }
    }

    fn answer(&mut self, Asked { request, timeout, reply }: Asked) {
        if matches!(request, Request::Update) {
            self.read_network();
            self.survey_machine();
        }
        match commands::apply(request, &mut self.host, &mut |saved| self.store.save(saved)) {
            Ok(purpose) => self.waiters.push((Waiter::new(purpose, Instant::now(), timeout), reply)),
            Err(failure) => _ = reply.send(Err(failure)),
        }
    }

    async fn stop(&mut self, farewell: Farewell) {
        notify(&[NotifyState::Stopping]);
        self.publishing.stop(farewell).await;
        self.save();
        if farewell == Farewell::Stay {
            info!("leaving the session for the next start");
        }
        // Dropping a run kills its processes.
        self.jobs.shutdown().await;
    }
}

fn finish(host: &mut Host, job: &Job, outcome: Result<Value, collect::Error>) {
    debug!("{} {}", job.name, if outcome.is_ok() { "ran" } else { "gave no value" });
    if let Some(change) = host.finish(job, outcome, unix_time()) {
        announce::function(change, &job.name);
    }
}

fn order(host: &Host, service: &Service, revision: u64) -> Order {
    let desired = host.missing_grains().is_empty().then(|| {
        let mut desired = host.desired();
        service.hold_back(&mut desired, host.saved().drain.as_ref());
        Arc::new(desired)
    });
    Order { desired, revision }
}
