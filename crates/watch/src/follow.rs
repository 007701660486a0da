//! Follows a query: reads it again whenever the keys that it read change.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Loss;
use crate::datacenter::Datacenter;
use crate::history::History;
use consul_mine_layout::HostId;
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream, SelectAll};
use tokio::sync::watch;
use tokio::time::sleep;

use consul_mine_read::{Datacenters, Error, Found, Mine, Query, merge_datacenters};

/// With the requests of a read, and one to spare, these make 8 connections.
const WAITS_AT_ONCE: usize = 5;
const REQUESTS_AT_ONCE: usize = 2;
pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Update {
    /// A strict query does not fail: see [`Found::failing`].
    pub found: Result<Found, Error>,
    /// The hosts that lately changed through no act of theirs or an operator's. Any other change is deliberate.
    pub losses: BTreeMap<HostId, Loss>,
    /// Since the last update, Consul was out of reach or went back to an earlier index.
    pub may_have_lost_data: bool,
}

pub struct Follower<'a> {
    mine: Mine,
    query: &'a Query,
    remember_losses: Option<Duration>,
    /// The name of each datacenter, with its latest update. Empty until the names are known.
    latest: Vec<(String, Option<Update>)>,
    /// Each comes with its position in `latest`.
    updates: SelectAll<LocalBoxStream<'a, (usize, Update)>>,
    read_again: watch::Sender<()>,
    has_failed: bool,
}

impl<'a> Follower<'a> {
    pub fn new(mine: &Mine, query: &'a Query) -> Self {
        Self {
            mine: Mine { client: mine.client.with_requests_at_once(REQUESTS_AT_ONCE), ..mine.clone() },
            query,
            remember_losses: None,
            latest: Vec::new(),
            updates: SelectAll::new(),
            read_again: watch::Sender::default(),
            has_failed: false,
        }
    }

    /// Finds out why each host leaves, and lists a loss in the updates until it is mended or `period` has passed.
    pub fn reporting_losses(self, period: Duration) -> Self {
        Self { remember_losses: Some(period), ..self }
    }

    /// Asks for an update, whether or not anything has changed.
    pub fn read_again(&self) {
        self.read_again.send_replace(());
    }

    /// The first update comes at once. No update is lost if this is cancelled.
    pub async fn next(&mut self) -> Update {
        if self.latest.is_empty()
            && let Err(error) = self.start().await
        {
            self.has_failed = true;
            return Update { found: Err(error), losses: BTreeMap::new(), may_have_lost_data: true };
        }
        loop {
            let (position, update) = self.updates.next().await.expect("no datacenter's updates end");
            let may_have_lost_data = update.may_have_lost_data;
            self.latest[position].1 = Some(update);
            if let Some(mut merged) = self.merge(may_have_lost_data) {
                if let Ok(found) = &mut merged.found {
                    found.note_missing(self.query);
                }
                return merged;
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
            self.latest.push((mine.client.datacenter().unwrap_or_default().to_owned(), None));
            let history = self.remember_losses.map(History::new);
            let datacenter =
                Datacenter::new(mine, self.query, waits_at_once, history, self.read_again.subscribe());
            let updates = stream::unfold(datacenter, move |mut datacenter| async move {
                Some(((position, datacenter.next().await), datacenter))
            });
            self.updates.push(updates.boxed_local());
        }
        Ok(())
    }

    /// `None` until each datacenter has had an update.
    fn merge(&mut self, may_have_lost_data: bool) -> Option<Update> {
        if self.mine.datacenters == Datacenters::Local {
            return self.latest[0].1.take();
        }
        let (mut answers, mut losses) = (Vec::new(), BTreeMap::new());
        for (name, update) in &self.latest {
            let mut update = update.clone()?;
            answers.push((name.clone(), update.found));
            losses.append(&mut update.losses);
        }
        let found = merge_datacenters(answers, self.mine.allow_partial);
        Some(Update { found, losses, may_have_lost_data })
    }
}
