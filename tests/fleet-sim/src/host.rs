//! One simulated host: a publisher, and the task that runs it.

use std::sync::{Arc, Mutex};

use consul_mine_cli::{Failure, Kind};
use consul_mine_client::{Client, Error, SessionId};
use consul_mine_publish::{
    Desired, Identity, KnownSession, Order, Publication, Publisher, Report, SavedSessions,
};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

pub struct Host {
    client: Client,
    orders: watch::Sender<Order>,
    reports: watch::Receiver<Report>,
    session: Arc<Mutex<Option<SessionId>>>,
    /// Dropping it ends the task, which hands its publisher back.
    running: oneshot::Sender<()>,
    task: JoinHandle<Publisher<Client>>,
}

impl Host {
    /// The host does nothing until it is given something to publish.
    pub fn start(client: &Client, identity: Identity, seed: u64, may_wait: bool) -> Self {
        let (orders, session) = (watch::Sender::default(), Arc::new(Mutex::new(None)));
        let latest = session.clone();
        let save = move |known: &[KnownSession]| {
            *latest.lock().expect("no holder panics") = known.last().map(|last| last.id.clone());
        };
        let sessions = SavedSessions { known: Vec::new(), save: Box::new(save) };
        let mut publisher = Publisher::new(
            watch::Sender::default(),
            client.clone(),
            identity,
            orders.subscribe(),
            sessions,
            seed,
        );
        if !may_wait {
            publisher.hold_no_connection();
        }
        let reports = publisher.reports();
        let (running, ended) = oneshot::channel();
        let task = tokio::spawn(async move {
            tokio::select! {
                never = publisher.run() => match never {},
                _ = ended => {}
            }
            publisher
        });
        Self { client: client.clone(), orders, reports, session, running, task }
    }

    /// Returns once Consul holds it. It waits out an outage as an agent does, but not a denial.
    pub async fn publish(&mut self, desired: Desired) -> Result<(), Failure> {
        let revision = self.orders.borrow().revision + 1;
        self.orders.send_replace(Order { desired: Some(Arc::new(desired)), revision });
        let is_denied = |report: &Report| matches!(report.error(), Some(Error::Denied { .. }));
        let is_done =
            |report: &Report| report.confirmed == Some(revision) || report.state() == Publication::Evicted;
        let report = self.reports.wait_for(|report| is_done(report) || is_denied(report)).await;
        let report = report.map_err(|_| Failure::new(Kind::No, "a publisher has ended"))?;
        match report.error() {
            Some(error) if is_denied(&report) => Err(error.clone().into()),
            _ => Ok(()),
        }
    }

    pub fn sessions_lost(&self) -> u64 {
        self.reports.borrow().sessions_lost
    }

    /// Withdraws, as an agent does on SIGTERM.
    pub async fn stop(self) -> Result<(), Failure> {
        drop(self.running);
        let mut publisher = self.task.await.map_err(|error| Failure::new(Kind::No, error.to_string()))?;
        Ok(publisher.withdraw().await?)
    }

    /// Leaves Consul as a host does that died 2 x TTL ago.
    pub async fn die(self) -> Result<(), Failure> {
        self.task.abort();
        let session = self.session.lock().expect("no holder panics").clone();
        if let Some(session) = session {
            self.client.destroy_session(&session).await?;
        }
        Ok(())
    }
}
