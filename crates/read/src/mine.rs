//! A mine in Consul, read within a time limit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use consul_mine_client::{Backoff, Client, Entry, MAX_TXN_OPS, Read};
use consul_mine_layout::{Column, HostId, HostRecord, LastingFolder, Prefix};
use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::answer::{Found, Session, Warning};
use crate::datacenters::{self, Datacenters};
use crate::error::Error;
use crate::fetch::{self, stale};
use crate::plan::{IndexUse, Plan, has_indexed_wildcard};
use crate::query::Query;

/// Between two reads of a mine that is refilling, whose hosts need Consul's time more than we do.
const REFILL_PAUSE: Duration = Duration::from_millis(500);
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

/// The record of a host whose session lives, whether the host is up or out.
#[derive(Debug)]
pub struct LiveRecord {
    pub session: Session,
    /// The index at which the record last changed.
    pub changed_at: u64,
    /// `None` if it cannot be read.
    pub record: Option<HostRecord>,
}

impl Mine {
    /// The mine of the local datacenter. Give the client's requests a little longer than `timeout`, so that it
    /// is this limit which is reported.
    pub fn new(client: Client, prefix: Prefix, timeout: Duration) -> Self {
        Self { client, prefix, timeout, datacenters: Datacenters::Local, allow_partial: false }
    }

    /// An answer to act on. While the mine is refilling, it waits for as long as the time limit lets it.
    pub async fn read(&self, query: &Query) -> Result<Found, Error> {
        let deadline = Instant::now() + self.timeout;
        let mut found = self.read_unchecked(query).await?;
        while found.refill.is_some() {
            let again = async {
                sleep(REFILL_PAUSE.mul_f64(0.5 + fastrand::f64())).await;
                self.read_unchecked(query).await
            };
            let Ok(again) = timeout_at(deadline, again).await else { break };
            found = again?;
        }
        found.excusing_runaways(query).checked()
    }

    /// One answer from all the datacenters, which may have a refill, unjudged hosts or failing functions.
    async fn read_unchecked(&self, query: &Query) -> Result<Found, Error> {
        let mut found = if self.datacenters == Datacenters::Local {
            self.read_here(query).await?
        } else {
            let mines = self.each_datacenter().await?;
            let mut answers = join_all(mines.iter().map(|mine| mine.read_here(query))).await;
            drop_old_copies(&mines, &mut answers).await;
            let names = mines.iter().map(|mine| mine.client.datacenter().unwrap_or_default().to_owned());
            datacenters::merge(names.zip(answers).collect(), self.allow_partial)?
        };
        found.note_missing(query);
        Ok(found)
    }

    /// Whether no datacenter knows of any host, up or down.
    pub async fn is_empty(&self) -> Result<bool, Error> {
        let folders =
            [self.prefix.folder(&Column::Hosts), self.prefix.lasting_folder(LastingFolder::Manifests)];
        for mine in self.each_datacenter().await? {
            for folder in &folders {
                match mine.patiently(|| mine.client.keys(folder)).await {
                    Ok(keys) if !keys.is_empty() => return Ok(false),
                    Err(error) if !(self.allow_partial && error.is_outage()) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(true)
    }

    /// The records that these hosts hold in one datacenter: see [`Self::each_datacenter`].
    pub async fn records(&self, ids: &[HostId]) -> Result<BTreeMap<HostId, LiveRecord>, Error> {
        let reads: Vec<_> = ids.iter().map(|id| Read::Key(self.prefix.key(&Column::Hosts, id))).collect();
        self.patiently(|| async {
            self.client.probe(&self.prefix.folder(&Column::Hosts)).await?;
            let mut records = BTreeMap::new();
            for reads in reads.chunks(MAX_TXN_OPS) {
                self.client
                    .complete_snapshot(reads, |entry| records.extend(self.live_record(&entry)))
                    .await?;
            }
            Ok::<_, Error>(records)
        })
        .await
    }

    fn live_record(&self, entry: &Entry) -> Option<(HostId, LiveRecord)> {
        let (_, id) = self.prefix.parse_key(&entry.key)?;
        let record = entry.decode().ok().and_then(|bytes| HostRecord::parse(&bytes).ok());
        Some((id, LiveRecord { session: Session::of(entry)?, changed_at: entry.modify_index, record }))
    }

    /// A mine for each of the datacenters, whose client reads there.
    pub async fn each_datacenter(&self) -> Result<Vec<Self>, Error> {
        let names = match &self.datacenters {
            Datacenters::Local => return Ok(vec![self.clone()]),
            Datacenters::Named(names) => names.clone(),
            Datacenters::All => self.patiently(|| self.client.datacenters()).await?,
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
        let read = async |index_use| {
            fetch::read(&client, &Plan::new(&self.prefix, query, index_use), connections).await
        };
        if !has_indexed_wildcard(&query.target) {
            return read(IndexUse::AllTerms).await;
        }
        // Before 1.11, Consul leaves out what a token may not read and does not say so.
        if !client.has_token() {
            let (found, has_acls) = join(read(IndexUse::AllTerms), client.has_acls()).await;
            if !has_acls? {
                return found;
            }
        }
        read(IndexUse::NoWildcards).await
    }

    /// Tries again through an election or a limit on requests, until the time is up.
    pub async fn patiently<T, E: Into<Error>, F: Future<Output = Result<T, E>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Error> {
        let mut last_error = None;
        let tries = async {
            let mut backoff = Backoff::new(Duration::from_secs(2));
            let mut unknown_token_tries = 0..UNKNOWN_TOKEN_RETRIES;
            loop {
                match attempt().await.map_err(Into::into) {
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

/// Takes out the copies of a host that is live in another datacenter, where it may no longer match.
async fn drop_old_copies(mines: &[Mine], answers: &mut [Result<Found, Error>]) {
    let hosts = answers.iter().flatten().flat_map(|found| &found.hosts);
    let gone: BTreeSet<_> =
        hosts.filter(|(_, host)| host.session.is_none()).map(|(id, _)| id.clone()).collect();
    if gone.is_empty() || mines.len() == 1 {
        return;
    }
    let gone = Vec::from_iter(gone);
    let asked = mines.iter().zip(&*answers).map(async |(mine, answer)| match answer {
        Ok(_) => mine.records(&gone).await,
        Err(error) => Err(error.clone()),
    });
    let records = join_all(asked).await;
    for (here, answer) in answers.iter_mut().enumerate() {
        let lives_in = |datacenter: usize, id: &HostId| {
            records[datacenter].as_ref().is_ok_and(|own| own.contains_key(id))
        };
        match (answer.as_mut(), &records[here]) {
            (Ok(found), Ok(_)) => {
                found.keep_hosts(|id| {
                    lives_in(here, id) || !(0..mines.len()).any(|other| lives_in(other, id))
                });
            }
            (_, Err(error)) => *answer = Err(error.clone()),
            (Err(_), Ok(_)) => {}
        }
    }
}
