//! Follows a query in one datacenter.

use std::rc::Rc;
use std::time::Duration;

use consul_mine_client::Backoff;
use consul_mine_read::{Error, Found, Mine, Query};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::pace::Pace;
use super::patch::{self, Base};
use super::plan::{Wait, plan};
use super::waits::{Cause, Waits};
use super::{MAX_RETRY_DELAY, Reading, name};

/// Some changes end no wait, such as one to the token's rights.
const READ_ANYWAY_AFTER: Duration = Duration::from_secs(600);

pub struct Datacenter<'a> {
    mine: Mine,
    query: &'a Query,
    waits_at_once: usize,
    read_again: watch::Receiver<()>,
    waits: Waits,
    state: State,
    pace: Pace,
    not_before: Instant,
}

enum State {
    Starting,
    Current {
        /// The last whole read reflected every write up to this.
        index: u64,
        read_anyway_at: Instant,
        /// The answer, if it is worth patching.
        base: Option<Base>,
    },
    Failing(Backoff),
}

impl<'a> Datacenter<'a> {
    pub fn new(mine: Mine, query: &'a Query, waits_at_once: usize, read_again: watch::Receiver<()>) -> Self {
        let waits = Waits::new(mine.client.clone());
        let (state, pace, not_before) = (State::Starting, Pace::default(), Instant::now());
        Self { mine, query, waits_at_once, read_again, waits, state, pace, not_before }
    }

    pub async fn next(&mut self) -> Result<Reading, Error> {
        let cause = match self.state {
            State::Current { read_anyway_at, .. } => tokio::select! {
                cause = self.waits.ended() => cause,
                Ok(()) = self.read_again.changed() => Cause::Other,
                () = sleep_until(read_anyway_at) => Cause::Other,
            },
            State::Starting | State::Failing(_) => Cause::Other,
        };
        sleep_until(self.not_before).await;
        self.mine.client = self.waits.client();
        self.read(cause).await.inspect_err(|error| self.fail(error))
    }

    async fn read(&mut self, cause: Cause) -> Result<Reading, Error> {
        let latest = self.take_turn().await?;
        let started = Instant::now();
        let is_disrupted = match self.state {
            State::Starting => false,
            State::Current { index, .. } => latest < index,
            State::Failing(_) => true,
        };
        if is_disrupted {
            // They count on indexes that may be gone.
            self.waits.stop();
        }
        let patched = match &cause {
            Cause::Change { wait, since } if !is_disrupted => self.patch(wait, *since, latest).await,
            _ => None,
        };
        let (found, index) = match patched {
            Some(patched) => patched,
            None => (self.read_whole(latest).await?, latest),
        };
        self.not_before = Instant::now() + self.pace.rest(started, Instant::now(), fastrand::f64());
        Ok(Reading {
            found,
            indexes: [(name(&self.mine).to_owned(), index)].into(),
            is_disrupted: is_disrupted || cause == Cause::Restore,
            polling: self.waits.polling(),
        })
    }

    /// `None` if it takes a whole read, which then meets any error again, and tries through it.
    async fn patch(&mut self, wait: &Wait, since: u64, latest: u64) -> Option<(Rc<Found>, u64)> {
        let (State::Current { index, base: Some(base), .. }, Wait::Exact(read)) = (&mut self.state, wait)
        else {
            return None;
        };
        let found =
            base.patch(&self.mine.client, &self.mine.prefix, self.query, read, since).await.ok()??;
        self.waits.resume(wait, latest);
        Some((found, *index))
    }

    async fn read_whole(&mut self, index: u64) -> Result<Rc<Found>, Error> {
        self.read_again.mark_unchanged();
        if let State::Current { base, .. } = &mut self.state {
            // Its memory serves the read.
            *base = None;
        }
        let mut found = self.mine.read_here(self.query).await?;
        let touched = found.dependencies.pop().unwrap_or_default().reads;
        let found = Rc::new(found);
        self.pace.note_size(touched.values().sum());
        let connections = if self.waits.are_given_up() { 0 } else { self.waits_at_once };
        self.waits.start(plan(&touched, &self.mine.prefix, connections), index);
        // Servers that may be stale do not agree on indexes.
        let can_patch = patch::is_worthwhile(&found) && !self.mine.client.allows_stale();
        self.state = State::Current {
            index,
            read_anyway_at: Instant::now() + READ_ANYWAY_AFTER.mul_f64(0.5 + fastrand::f64() / 2.0),
            base: can_patch.then(|| Base {
                found: found.clone(),
                reads: touched.into_keys().collect(),
                index,
            }),
        };
        Ok(found)
    }

    /// Returns the index of the latest write to KV, once Consul has time for a read.
    async fn take_turn(&mut self) -> Result<u64, Error> {
        let folder = self.mine.prefix.folder(&self.query.want.readable_column());
        loop {
            let asked = Instant::now();
            let index = self.mine.patiently(|| self.mine.client.probe(&folder)).await?;
            match self.pace.delay(asked.elapsed(), Instant::now(), fastrand::f64()) {
                Some(delay) => sleep(delay).await,
                None => return Ok(index),
            }
        }
    }

    /// Ends the waits too, which may hang on a server that is gone.
    fn fail(&mut self, error: &Error) {
        self.waits.stop();
        if matches!(error, Error::Consul(error) if error.is_connection_cut()) {
            self.waits.give_up();
        }
        let mut backoff = match std::mem::replace(&mut self.state, State::Starting) {
            State::Failing(backoff) => backoff,
            _ => Backoff::new(MAX_RETRY_DELAY),
        };
        self.not_before = Instant::now() + backoff.next(fastrand::f64());
        self.state = State::Failing(backoff);
    }
}
