//! The publisher, on a thread of its own so that no slow disk or collector can delay a renewal.
//!
//! The two threads share only channels, and neither waits for the other without a deadline.

use std::convert::Infallible;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use consul_mine_cli::{Failure, block_on};
use consul_mine_client::Client;
use consul_mine_publish::{Event, Heartbeat, KnownSession, Order, Publisher, Report, SavedSessions};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::destination::Destination;
use super::signals::{Endings, Farewell};

const WITHDRAW_DEADLINE: Duration = Duration::from_secs(5);
/// How long the publisher gets to end.
const STOP_DEADLINE: Duration = Duration::from_secs(6);
/// How long the main loop gets to end the program after that.
const EXIT_DEADLINE: Duration = Duration::from_secs(3);

/// The main loop's end.
pub struct Publishing {
    plans: watch::Sender<Plan>,
    pub reports: watch::Receiver<Report>,
    pub events: mpsc::UnboundedReceiver<Event>,
    /// This boot's sessions, for the main loop to save.
    pub sessions: watch::Receiver<Vec<KnownSession>>,
    /// Renewals go on only while the main loop beats this.
    pub main_loop: Heartbeat,
    pub heartbeat: Heartbeat,
    stop: mpsc::Sender<Farewell>,
    ended: oneshot::Receiver<()>,
}

/// The two change together, so that no host is ever published under another's id.
#[derive(Clone)]
pub struct Plan {
    pub destination: Arc<Destination>,
    pub order: Order,
}

/// The publisher's end.
struct Thread {
    plans: watch::Receiver<Plan>,
    reports: watch::Sender<Report>,
    events: mpsc::UnboundedSender<Event>,
    sessions: watch::Sender<Vec<KnownSession>>,
    main_loop: Heartbeat,
    heartbeat: Heartbeat,
}

impl Publishing {
    pub fn start(plan: Plan, known: Vec<KnownSession>) -> Result<Self, Failure> {
        let (plans, (events, told)) = (watch::Sender::new(plan), mpsc::unbounded_channel());
        let ((stop, stopped), (end, ended)) = (mpsc::channel(1), oneshot::channel());
        let (reports, main_loop, heartbeat) = Default::default();
        let sessions = watch::Sender::new(known);
        let thread = Thread { plans: plans.subscribe(), reports, events, sessions, main_loop, heartbeat };
        let publishing = Self {
            plans,
            reports: thread.reports.subscribe(),
            events: told,
            sessions: thread.sessions.subscribe(),
            main_loop: thread.main_loop.clone(),
            heartbeat: thread.heartbeat.clone(),
            stop,
            ended,
        };
        let body = move || {
            if let Err(failure) = block_on(thread.run(stopped)) {
                return error!("cannot start the publisher: {failure}");
            }
            drop(end);
            // A main loop that is stuck must not keep the agent from ending.
            thread::sleep(EXIT_DEADLINE);
            std::process::exit(0);
        };
        thread::Builder::new().name("publisher".into()).spawn(body).map_err(Failure::usage)?;
        Ok(publishing)
    }

    pub fn revision(&self) -> u64 {
        self.plans.borrow().order.revision
    }

    pub fn follow(&self, plan: Plan) {
        self.plans.send_if_modified(|last| {
            let is_new = last.order != plan.order || !Arc::ptr_eq(&last.destination, &plan.destination);
            *last = plan;
            is_new
        });
    }

    pub async fn stop(&mut self, farewell: Farewell) {
        let _ = self.stop.try_send(farewell);
        let _ = timeout(STOP_DEADLINE, &mut self.ended).await;
    }
}

impl Thread {
    /// Runs one publisher for each destination in turn. It hears the signals itself too.
    async fn run(&self, mut stopped: mpsc::Receiver<Farewell>) -> Result<(), Failure> {
        let (mut endings, mut plans) = (Endings::listen()?, self.plans.clone());
        loop {
            let Plan { destination, order } = plans.borrow_and_update().clone();
            let orders = watch::Sender::new(order);
            let mut publisher = self.publisher(&destination, orders.subscribe());
            let reports = publisher.reports();
            let (farewell, is_last) = tokio::select! {
                biased;
                farewell = endings.next() => (farewell, true),
                Some(farewell) = stopped.recv() => (farewell, true),
                next = pass_orders(&mut plans, &destination, &orders) => (destination.farewell_for(&next), false),
                never = self.pass_reports(reports) => match never {},
                never = publisher.run() => match never {},
            };
            if farewell == Farewell::Withdraw {
                withdraw(&mut publisher).await;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn publisher(&self, destination: &Destination, orders: watch::Receiver<Order>) -> Publisher<Client> {
        let (known, sessions) = (self.sessions.borrow().clone(), self.sessions.clone());
        let save = Box::new(move |known: &[KnownSession]| drop(sessions.send_replace(known.to_vec())));
        let (client, identity) = (destination.connection.client.clone(), destination.identity.clone());
        let mut publisher =
            Publisher::new(client, identity, orders, SavedSessions { known, save }, fastrand::u64(..));
        publisher.supervise(self.main_loop.clone(), self.heartbeat.clone());
        publisher.send_events_to(self.events.clone());
        publisher
    }

    async fn pass_reports(&self, mut reports: watch::Receiver<Report>) -> Infallible {
        loop {
            self.reports.send_replace(reports.borrow_and_update().clone());
            if reports.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }
}

/// Passes on the orders for one destination, and returns the next destination.
async fn pass_orders(
    plans: &mut watch::Receiver<Plan>,
    destination: &Arc<Destination>,
    orders: &watch::Sender<Order>,
) -> Arc<Destination> {
    while plans.changed().await.is_ok() {
        let plan = plans.borrow_and_update().clone();
        if !Arc::ptr_eq(&plan.destination, destination) {
            return plan.destination;
        }
        orders.send_replace(plan.order);
    }
    std::future::pending().await
}

async fn withdraw(publisher: &mut Publisher<Client>) {
    match timeout(WITHDRAW_DEADLINE, publisher.withdraw()).await {
        Ok(Ok(())) => info!("withdrew from the mine"),
        Ok(Err(error)) => warn!("could not withdraw, so the host will expire instead: {error}"),
        Err(_) => warn!("could not withdraw, so the host will expire instead: Consul did not answer in time"),
    }
}
