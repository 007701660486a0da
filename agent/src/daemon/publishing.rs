//! The publisher, on a thread of its own so that no slow disk or collector can delay a renewal.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use consul_mine_cli::{ConnectionFlags, Failure, block_on};
use consul_mine_client::{Client, Settings};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tracing::{error, info, warn};

use crate::config::Config;
use crate::publish::{Identity, KnownSession, Order, Publisher, Remember, Report};

const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const WITHDRAW_DEADLINE: Duration = Duration::from_secs(5);

/// Where a config says to publish.
#[derive(Clone)]
pub struct Destination {
    pub client: Client,
    pub identity: Identity,
    settings: Settings,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Farewell {
    Withdraw,
    /// Leave the session for the next publisher to adopt.
    Stay,
}

pub struct Publishing {
    pub destination: Destination,
    pub reports: watch::Receiver<Report>,
    thread: Option<(oneshot::Sender<Farewell>, JoinHandle<()>)>,
}

impl Destination {
    pub fn new(config: &Config, flags: &ConnectionFlags) -> Result<Self, Failure> {
        let settings = flags.settings(&config.consul)?;
        let prefix = flags.prefix(config.prefix.as_ref());
        let identity =
            Identity { prefix, id: config.id.clone(), ttl: config.ttl, node: config.session_node.clone() };
        Ok(Self { client: Client::new(&settings, REQUEST_DEADLINE)?, identity, settings })
    }

    /// How the publisher has to leave this destination for `next`. `None` if it can go on as it is.
    pub fn farewell_for(&self, next: &Self) -> Option<Farewell> {
        if (&self.identity.id, &self.identity.prefix) != (&next.identity.id, &next.identity.prefix) {
            return Some(Farewell::Withdraw);
        }
        // Certificates may have been renewed under the same names.
        let has_certificates = next.settings.ca_file.is_some() || next.settings.client_cert.is_some();
        (self.identity != next.identity || self.settings != next.settings || has_certificates)
            .then_some(Farewell::Stay)
    }
}

impl Publishing {
    pub fn start(
        destination: Destination,
        orders: watch::Receiver<Order>,
        sessions: (Vec<KnownSession>, Remember),
    ) -> Self {
        let Destination { client, identity, .. } = destination.clone();
        let publisher = Publisher::new(client, identity, orders, sessions, fastrand::u64(..));
        let reports = publisher.reports();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            if let Err(failure) = block_on(publish(publisher, stopped)) {
                error!("cannot start the publisher: {failure}");
            }
        });
        Self { destination, reports, thread: Some((stop, thread)) }
    }

    /// Blocks until the publisher has ended.
    pub fn stop(&mut self, farewell: Farewell) {
        if let Some((stop, thread)) = self.thread.take() {
            let _ = stop.send(farewell);
            let _ = thread.join();
        }
    }
}

async fn publish(
    mut publisher: Publisher<Client>,
    stopped: oneshot::Receiver<Farewell>,
) -> Result<(), Failure> {
    let farewell = tokio::select! {
        never = publisher.run() => match never {},
        farewell = stopped => farewell,
    };
    if farewell == Ok(Farewell::Withdraw) {
        match timeout(WITHDRAW_DEADLINE, publisher.withdraw()).await {
            Ok(Ok(())) => info!("withdrew from the mine"),
            Ok(Err(error)) => warn!("could not withdraw, so the host will expire instead: {error}"),
            Err(_) => {
                warn!("could not withdraw, so the host will expire instead: Consul did not answer in time")
            }
        }
    }
    Ok(())
}
