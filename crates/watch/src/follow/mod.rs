//! Follows a query: reads it again whenever the keys that it read change.
//!
//! | file | job |
//! |---|---|
//! | `datacenter` | The loop of one datacenter: wait, take a turn, read. |
//! | `plan` | Covers the keys that a read touched with a few waits. |
//! | `waits` | Makes the waits, and gives them up when Consul has no connection to spare. |
//! | `pace` | Puts a read off while Consul is slow. |
//! | `patch` | Brings a large answer up to date by reading only around the values that changed. |

mod datacenter;
mod pace;
mod patch;
mod plan;
mod waits;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use consul_mine_read::{Datacenters, Error, Found, Mine, Query, merge_datacenters};
use consul_mine_target::{Term, Test};
use datacenter::Datacenter;
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream, SelectAll};
use tokio::sync::watch;
use tokio::time::sleep;

/// With the requests of a read, and one to spare, these make 8 connections.
const WAITS_AT_ONCE: usize = 5;
const REQUESTS_AT_ONCE: usize = 2;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// What Consul has now.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// Unchecked: see [`Found::checked`].
    pub found: Rc<Found>,
    /// For each datacenter that could be read, an index that its part reflects. The local one has the empty name.
    pub indexes: BTreeMap<String, u64>,
    /// Since the last reading, Consul was out of reach, or showed a sign of a wipe or a restore.
    pub is_disrupted: bool,
    /// Why changes are polled for, if they are.
    pub polling: Option<Polling>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Polling {
    /// With `enable_key_list_policy`, a token that may read need not be one that may list.
    #[error("the token may read the mine but not list it, so changes are polled for")]
    Denied,
    #[error(
        "Consul takes no more connections from this address, so changes are polled for, which leaves room for \
         the agent. To have them show at once, raise Consul's limits.http_max_conns_per_client"
    )]
    Crowded,
}

type Outcome = Result<Reading, Error>;

pub struct Follower<'a> {
    mine: Mine,
    query: &'a Query,
    /// The mine of each datacenter, with its latest outcome. Empty until their names are known.
    latest: Vec<(Mine, Option<Outcome>)>,
    /// Each comes with its position in `latest`.
    outcomes: SelectAll<LocalBoxStream<'a, (usize, Outcome)>>,
    read_again: watch::Sender<()>,
    has_failed: bool,
}

impl<'a> Follower<'a> {
    pub fn new(mine: &Mine, query: &'a Query) -> Self {
        Self {
            mine: Mine { client: mine.client.with_requests_at_once(REQUESTS_AT_ONCE), ..mine.clone() },
            query,
            latest: Vec::new(),
            outcomes: SelectAll::new(),
            read_again: watch::Sender::default(),
            has_failed: false,
        }
    }

    /// Asks for a reading, whether or not anything has changed.
    pub fn read_again(&self) {
        self.read_again.send_replace(());
    }

    /// `datacenter` is one that a reading has named.
    pub(crate) fn mine_in(&self, datacenter: &str) -> &Mine {
        let mut mines = self.latest.iter().map(|(mine, _)| mine);
        mines.find(|mine| name(mine) == datacenter).unwrap_or(&self.mine)
    }

    /// The first reading comes at once. None is lost if this is cancelled.
    pub async fn next(&mut self) -> Outcome {
        if self.latest.is_empty() {
            self.start().await.inspect_err(|_| self.has_failed = true)?;
        }
        loop {
            let (position, outcome) = self.outcomes.next().await.expect("no datacenter's readings end");
            let before = self.latest[position].1.as_ref();
            let is_disrupted = match &outcome {
                Ok(reading) => reading.is_disrupted,
                Err(_) => !matches!(before, Some(Err(_))),
            };
            self.latest[position].1 = Some(outcome);
            if let Some(merged) = self.merge() {
                let mut reading = Reading { is_disrupted, ..merged? };
                // The answer may be shared, and only a list of ids is worth a copy.
                let is_list = |term: &Term| matches!(&term.test, Test::Id(ids) if ids.is_list);
                if self.query.target.terms().iter().any(is_list) {
                    Rc::make_mut(&mut reading.found).note_missing(self.query);
                }
                return Ok(reading);
            }
        }
    }

    async fn start(&mut self) -> Result<(), Error> {
        if self.has_failed {
            sleep(MAX_RETRY_DELAY.mul_f64(fastrand::f64())).await;
        }
        let mines = self.mine.each_datacenter().await?;
        let waits_at_once = WAITS_AT_ONCE / mines.len().max(1);
        for (position, mine) in mines.into_iter().enumerate() {
            self.latest.push((mine.clone(), None));
            let datacenter = Datacenter::new(mine, self.query, waits_at_once, self.read_again.subscribe());
            let outcomes = stream::unfold(datacenter, move |mut datacenter| async move {
                Some(((position, datacenter.next().await), datacenter))
            });
            self.outcomes.push(outcomes.boxed_local());
        }
        Ok(())
    }

    /// `None` until each datacenter has had an outcome.
    fn merge(&mut self) -> Option<Outcome> {
        if self.mine.datacenters == Datacenters::Local {
            return self.latest[0].1.take();
        }
        let (mut merged, mut answers) = (Reading::default(), Vec::new());
        for (mine, outcome) in &self.latest {
            let found = outcome.clone()?.map(|mut reading| {
                merged.indexes.append(&mut reading.indexes);
                merged.polling = merged.polling.max(reading.polling);
                Rc::unwrap_or_clone(reading.found)
            });
            answers.push((name(mine).to_owned(), found));
        }
        Some(
            merge_datacenters(answers, self.mine.allow_partial)
                .map(|found| Reading { found: found.into(), ..merged }),
        )
    }
}

fn name(mine: &Mine) -> &str {
    mine.client.datacenter().unwrap_or_default()
}
