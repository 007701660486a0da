//! A mine in Consul, read within a time limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use consul_mine_client::{Backoff, Client};
use consul_mine_layout::Prefix;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{Datacenters, Error, Found, Query, Warning, datacenters, reader, stale};

/// Enough to parse one reply while Consul builds the next ones.
const CONNECTIONS: usize = 4;
/// About a second's worth.
const UNKNOWN_TOKEN_RETRIES: u32 = 3;

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct Mine {
    pub client: Client,
    pub prefix: Prefix,
    /// For one read, with its retries.
    pub timeout: Duration,
    pub datacenters: Datacenters,
    /// Whether a datacenter that cannot be reached is left out with a warning, as long as another answers.
    pub allow_partial: bool,
}

impl Mine {
    /// The mine of the local datacenter. Give the client's requests a little longer than `timeout`, so that it
    /// is this limit which is reported.
    pub fn new(client: Client, prefix: Prefix, timeout: Duration) -> Self {
        Self { client, prefix, timeout, datacenters: Datacenters::Local, allow_partial: false }
    }

    pub async fn read(&self, query: &Query) -> Result<Found, Error> {
        let found = self.read_despite_failing(query).await?;
        if found.failing.is_empty() { Ok(found) } else { Err(Error::Failing(found.failing)) }
    }

    /// Leaves it to the caller what to do about [`Found::failing`].
    pub async fn read_despite_failing(&self, query: &Query) -> Result<Found, Error> {
        let mut found = if self.datacenters == Datacenters::Local {
            self.read_here(query).await?
        } else {
            let mines = self.each_datacenter().await?;
            let answers = mines.iter().map(|mine| async {
                (mine.client.datacenter().unwrap_or_default().to_owned(), mine.read_here(query).await)
            });
            datacenters::merge(join_all(answers).await, self.allow_partial)?
        };
        found.note_missing(query);
        Ok(found)
    }

    /// A mine for each of the datacenters, whose client reads there.
    pub async fn each_datacenter(&self) -> Result<Vec<Self>, Error> {
        let names = match &self.datacenters {
            Datacenters::Local => return Ok(vec![self.clone()]),
            Datacenters::Named(names) => names.clone(),
            Datacenters::All => self.patiently(|| async { Ok(self.client.datacenters().await?) }).await?,
        };
        Ok(names.iter().map(|name| self.in_datacenter(Some(name))).collect())
    }

    /// The mine of one datacenter. `None` is the one that the client reads already.
    pub fn in_datacenter(&self, name: Option<&str>) -> Self {
        let client = name.map_or_else(|| self.client.clone(), |name| self.client.in_datacenter(name));
        Self { client, datacenters: Datacenters::Local, ..self.clone() }
    }

    /// Reads the one datacenter that the client does.
    pub async fn read_here(&self, query: &Query) -> Result<Found, Error> {
        let connections = AtomicUsize::new(CONNECTIONS);
        let found = self.patiently(|| async {
            let found = self.read_once(query, connections.load(Ordering::Relaxed)).await;
            // Readers that each hold some connections and wait for more would starve each other.
            if matches!(&found, Err(Error::Consul(error)) if error.is_connection_cut()) {
                connections.store(1, Ordering::Relaxed);
            }
            found
        });
        let mut found = found.await?;
        if let Some(age) = self.client.take_staleness() {
            found.warnings.push(Warning::Stale { age });
        }
        if let Some(name) = self.client.datacenter() {
            let name = Arc::new(name.to_owned());
            found.hosts.iter_mut().for_each(|(_, host)| host.datacenter = Some(name.clone()));
            found.dependencies.iter_mut().for_each(|own| own.datacenter = Some(name.to_string()));
        }
        Ok(found)
    }

    async fn read_once(&self, query: &Query, connections: usize) -> Result<Found, Error> {
        let column = query.want.readable_column();
        let client = stale::safe_client(&self.client, &self.prefix.folder(&column), self.timeout).await?;
        reader::read(&client, &self.prefix, query, connections).await
    }

    /// Tries again through an election or a limit on requests, until the time is up.
    pub async fn patiently<T, F: Future<Output = Result<T, Error>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let mut last_error = None;
        let tries = async {
            let mut backoff = Backoff::new(Duration::from_secs(2));
            let mut unknown_token_tries = 0..UNKNOWN_TOKEN_RETRIES;
            loop {
                match attempt().await {
                    Err(Error::Consul(error))
                        if error.is_passing()
                            || (error.is_unknown_token() && unknown_token_tries.next().is_some()) =>
                    {
                        last_error = Some(error);
                    }
                    outcome => return outcome,
                }
                sleep(backoff.next(fastrand::f64())).await;
            }
        };
        let outcome = timeout(self.timeout, tries).await;
        let late = || Error::Late { address: self.client.address().to_owned(), limit: self.timeout };
        outcome.unwrap_or_else(|_| Err(last_error.map_or_else(late, Error::Consul)))
    }
}
