//! The publisher, on a thread of its own so that no slow disk or collector can delay a renewal.
//!
//! The two threads share only channels, and neither waits for the other without a deadline.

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
use super::signals::{Ending, Endings};

const WITHDRAW_DEADLINE: Duration = Duration::from_secs(5);
/// How long the publisher gets to end.
const STOP_DEADLINE: Duration = Duration::from_secs(6);
/// How long the main loop gets to end the program after that.
const EXIT_DEADLINE: Duration = Duration::from_secs(3);

/// The main loop's end.
pub struct Publishing {
    destination: Arc<Destination>,
    orders: watch::Sender<Order>,
    handovers: mpsc::UnboundedSender<(Ending, Option<Assignment>)>,
    pub reports: watch::Receiver<Report>,
    pub events: mpsc::UnboundedReceiver<Event>,
    /// This boot's sessions, for the main loop to save.
    pub sessions: watch::Receiver<Vec<KnownSession>>,
    /// Renewals go on only while the main loop beats this.
    pub main_loop: Heartbeat,
    pub heartbeat: Heartbeat,
    ended: oneshot::Receiver<()>,
}

/// What one publisher is to do. Each has orders of its own, so that no host is published under another's id.
struct Assignment {
    destination: Arc<Destination>,
    orders: watch::Receiver<Order>,
    eviction_undone: bool,
}

/// The publisher's end.
struct Thread {
    reports: watch::Sender<Report>,
    events: mpsc::UnboundedSender<Event>,
    sessions: watch::Sender<Vec<KnownSession>>,
    main_loop: Heartbeat,
    heartbeat: Heartbeat,
}

impl Publishing {
    pub fn start(
        destination: Arc<Destination>,
        known: Vec<KnownSession>,
        eviction_undone: bool,
    ) -> Result<Self, Failure> {
        let ((events, told), (handovers, handed)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let ((orders, ordered), (end, ended)) = (watch::channel(Order::default()), oneshot::channel());
        let (reports, main_loop, heartbeat) = Default::default();
        let thread = Thread { reports, events, sessions: watch::Sender::new(known), main_loop, heartbeat };
        thread.reports.send_modify(|report| report.eviction_undone = eviction_undone);
        let first = Assignment { destination: destination.clone(), orders: ordered, eviction_undone };
        let publishing = Self {
            destination,
            orders,
            handovers,
            reports: thread.reports.subscribe(),
            events: told,
            sessions: thread.sessions.subscribe(),
            main_loop: thread.main_loop.clone(),
            heartbeat: thread.heartbeat.clone(),
            ended,
        };
        let body = move || {
            if let Err(failure) = block_on(thread.run(first, handed)) {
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
        self.orders.borrow().revision
    }

    pub fn follow(&mut self, destination: &Arc<Destination>, order: Order) {
        if Arc::ptr_eq(destination, &self.destination) {
            self.orders.send_if_modified(|last| std::mem::replace(last, order) != *last);
            return;
        }
        let (ending, (orders, ordered)) = (self.destination.ending_for(destination), watch::channel(order));
        let eviction_undone = ending == Ending::Stay && self.reports.borrow().eviction_undone;
        let next = Assignment { destination: destination.clone(), orders: ordered, eviction_undone };
        let _ = self.handovers.send((ending, Some(next)));
        (self.destination, self.orders) = (destination.clone(), orders);
    }

    pub async fn stop(&mut self, ending: Ending) {
        let _ = self.handovers.send((ending, None));
        let _ = timeout(STOP_DEADLINE, &mut self.ended).await;
    }
}

impl Thread {
    /// Runs one publisher after another. It hears the signals itself too.
    async fn run(
        &self,
        first: Assignment,
        mut handovers: mpsc::UnboundedReceiver<(Ending, Option<Assignment>)>,
    ) -> Result<(), Failure> {
        let (mut endings, mut next) = (Endings::listen()?, Some(first));
        while let Some(assignment) = next {
            let mut publisher = self.publisher(assignment);
            let ending;
            (ending, next) = tokio::select! {
                biased;
                ending = endings.next() => (ending, None),
                Some(handover) = handovers.recv() => handover,
                never = publisher.run() => match never {},
            };
            if ending == Ending::Withdraw {
                withdraw(&mut publisher).await;
            }
        }
        Ok(())
    }

    fn publisher(
        &self,
        Assignment { destination, orders, eviction_undone }: Assignment,
    ) -> Publisher<Client> {
        let (known, sessions) = (self.sessions.borrow().clone(), self.sessions.clone());
        let save = Box::new(move |known: &[KnownSession]| drop(sessions.send_replace(known.to_vec())));
        let (client, identity) = (destination.connection.client.clone(), destination.identity.clone());
        let (reports, sessions) = (self.reports.clone(), SavedSessions { known, save });
        let mut publisher = Publisher::new(reports, client, identity, orders, sessions, fastrand::u64(..));
        if eviction_undone {
            publisher.resume_undone_eviction();
        }
        publisher.supervise(self.main_loop.clone(), self.heartbeat.clone());
        publisher.send_events_to(self.events.clone());
        publisher
    }
}

async fn withdraw(publisher: &mut Publisher<Client>) {
    match timeout(WITHDRAW_DEADLINE, publisher.withdraw()).await {
        Ok(Ok(())) => info!("withdrew from the mine"),
        Ok(Err(error)) => warn!("could not withdraw, so the host will expire instead: {error}"),
        Err(_) => warn!("could not withdraw, so the host will expire instead: Consul did not answer in time"),
    }
}
