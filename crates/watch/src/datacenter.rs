//! Follows a query in one datacenter.

use std::collections::BTreeMap;
use std::time::Duration;

use consul_mine_client::Backoff;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::history::History;
use super::pace::Pace;
use super::plan::plan;
use super::waits::Waits;
use crate::evidence;
use crate::follow::{MAX_RETRY_DELAY, Update};
use consul_mine_read::{Error, Mine, Query, Warning};

/// Some changes end no wait, such as one to the token's rights.
const READ_ANYWAY_AFTER: Duration = Duration::from_secs(600);

pub struct Datacenter<'a> {
    mine: Mine,
    query: &'a Query,
    waits_at_once: usize,
    history: Option<History>,
    read_again: watch::Receiver<()>,
    state: State,
    pace: Pace,
    not_before: Instant,
}

enum State {
    Starting,
    /// The last read reflected every write up to `index`.
    Current {
        index: u64,
        waits: Waits,
    },
    Failing(Backoff),
}

impl<'a> Datacenter<'a> {
    pub fn new(
        mine: Mine,
        query: &'a Query,
        waits_at_once: usize,
        history: Option<History>,
        read_again: watch::Receiver<()>,
    ) -> Self {
        let (state, pace, not_before) = (State::Starting, Pace::default(), Instant::now());
        Self { mine, query, waits_at_once, history, read_again, state, pace, not_before }
    }

    pub async fn next(&mut self) -> Update {
        if let State::Current { waits, .. } = &mut self.state {
            tokio::select! {
                () = waits.ended() => {}
                Ok(()) = self.read_again.changed() => {}
                () = sleep(READ_ANYWAY_AFTER.mul_f64(0.5 + fastrand::f64() / 2.0)) => {}
            }
        }
        sleep_until(self.not_before).await;
        self.read().await.unwrap_or_else(|error| self.fail(error))
    }

    async fn read(&mut self) -> Result<Update, Error> {
        let index = self.take_turn().await?;
        self.read_again.mark_unchanged();
        let started = Instant::now();
        let mut found = self.mine.read_here(self.query).await?;
        let touched = found.dependencies.pop().unwrap_or_default().reads;

        let mut may_have_lost_data = match self.state {
            State::Starting => false,
            State::Current { index: before, .. } => index < before,
            State::Failing(_) => true,
        };
        let mut losses = BTreeMap::new();
        if let Some(history) = &mut self.history {
            let suspects = history.suspects(&found.hosts);
            let evidence = evidence::gather(&self.mine, self.query, &suspects).await?;
            may_have_lost_data |= history.has_gone_back(self.query, &found.hosts);
            if may_have_lost_data {
                history.remember_longer(Instant::now());
            }
            losses = history.advance(self.query, &found.hosts, &evidence, index, Instant::now());
        }

        let mut waits = match std::mem::replace(&mut self.state, State::Starting) {
            // After a loss of data, the waits count on indexes that are gone.
            State::Current { waits, .. } if !may_have_lost_data => waits,
            _ => Waits::new(self.mine.client.clone()),
        };
        waits.start(plan(&touched, &self.mine.prefix, self.waits_at_once), index);
        if waits.are_denied() {
            found.warnings.push(Warning::Polling);
        }
        self.state = State::Current { index, waits };
        self.not_before =
            Instant::now() + self.pace.rest(started.elapsed(), touched.values().sum(), fastrand::f64());
        Ok(Update { found: Ok(found), losses, may_have_lost_data })
    }

    /// Returns the index of the latest write to KV, once Consul has time for a read.
    async fn take_turn(&mut self) -> Result<u64, Error> {
        let folder = self.mine.prefix.folder(&self.query.want.readable_column());
        loop {
            let asked = Instant::now();
            let index = self.mine.patiently(|| async { Ok(self.mine.client.probe(&folder).await?) }).await?;
            match self.pace.delay(asked.elapsed(), Instant::now(), fastrand::f64()) {
                Some(delay) => sleep(delay).await,
                None => return Ok(index),
            }
        }
    }

    /// Ends the waits too, which may hang on a server that is gone.
    fn fail(&mut self, error: Error) -> Update {
        let (mut backoff, is_first) = match std::mem::replace(&mut self.state, State::Starting) {
            State::Failing(backoff) => (backoff, false),
            _ => (Backoff::new(MAX_RETRY_DELAY), true),
        };
        self.not_before = Instant::now() + backoff.next(fastrand::f64());
        self.state = State::Failing(backoff);
        let losses = self.history.as_ref().map(History::all_gone).unwrap_or_default();
        Update { found: Err(error), losses, may_have_lost_data: is_first }
    }
}
