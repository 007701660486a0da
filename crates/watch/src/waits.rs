//! Runs the planned waits, each as a task, and says when one has seen a change.
//!
//! Consul walks a whole prefix when a wait starts and again when it ends. So a wait that has ended starts again
//! only after the next read, and one that has not is left running.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_client::{Backoff, Client, Entry, Error, MAX_TXN_OPS, Read};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::plan::{Check, Wait};
use crate::follow::MAX_RETRY_DELAY;

/// With the sixteenth that Consul adds, this is under 25 s. Some proxies and Consul versions cut a reply at 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(23);
/// A listing with more names than this is worth shortening.
const SHORT_LISTING: usize = 32;
/// A check that Consul is slow to answer is spaced out by this many times its length.
const CHECK_SHARE: u32 = 20;

enum End {
    /// A key has changed since the read.
    Changed,
    /// The wait failed, or ended for no cause that it can name, as when a snapshot is restored.
    Broken,
    /// With `enable_key_list_policy`, a token that may read need not be one that may list.
    Denied,
}

pub struct Waits {
    client: Client,
    /// The index that the latest read reflects.
    read_at: watch::Sender<u64>,
    /// Dropping it ends the tasks.
    tasks: JoinSet<()>,
    running: BTreeMap<Wait, AbortHandle>,
    ends: (mpsc::UnboundedSender<End>, mpsc::UnboundedReceiver<End>),
    are_denied: bool,
}

impl Waits {
    pub fn new(client: Client) -> Self {
        let (read_at, tasks, running) = Default::default();
        Self { client, read_at, tasks, running, ends: mpsc::unbounded_channel(), are_denied: false }
    }

    /// Waits for what changes after a read that reflects `index`.
    pub fn start(&mut self, plan: Vec<Wait>, index: u64) {
        // A wait that saw a change starts again from `index`, and ends at once if the read missed it.
        while let Ok(end) = self.ends.1.try_recv() {
            self.are_denied |= matches!(end, End::Denied);
        }
        self.read_at.send_replace(index);
        for (_, task) in self.running.extract_if(.., |wait, _| !plan.contains(wait)) {
            task.abort();
        }
        while self.tasks.try_join_next().is_some() {}
        for wait in plan {
            self.running.entry(wait).or_insert_with_key(|wait| {
                let task =
                    Task { client: self.client.clone(), read_at: self.read_at.subscribe(), separator: None };
                self.tasks.spawn(task.run(wait.clone(), self.ends.0.clone()))
            });
        }
    }

    /// Returns when it is time to read again.
    pub async fn ended(&mut self) {
        self.are_denied |= matches!(self.ends.1.recv().await, Some(End::Denied));
    }

    pub fn are_denied(&self) -> bool {
        self.are_denied
    }
}

struct Task {
    client: Client,
    read_at: watch::Receiver<u64>,
    separator: Option<char>,
}

impl Task {
    async fn run(mut self, wait: Wait, ends: mpsc::UnboundedSender<End>) {
        let mut backoff = Backoff::new(MAX_RETRY_DELAY);
        loop {
            let started = Instant::now();
            let outcome = match &wait {
                Wait::Exact(read) => self.wait_exactly(read).await,
                Wait::Check(check) => self.keep_checking(check).await,
            };
            let end = outcome.unwrap_or_else(|error| match error {
                Error::Denied { .. } => End::Denied,
                _ => End::Broken,
            });
            match end {
                End::Changed => backoff.reset(),
                // Where no wait ever works, this is how often the query is read.
                End::Broken | End::Denied => sleep_until(started + backoff.next(fastrand::f64())).await,
            }
            self.read_at.mark_unchanged();
            if ends.send(end).is_err() || self.read_at.changed().await.is_err() {
                return;
            }
        }
    }

    async fn wait_exactly(&mut self, read: &Read) -> Result<End, Error> {
        loop {
            let (since, asked, wait) = (self.read_at(), Instant::now(), wait_time());
            let index = match read {
                Read::Key(key) => self.client.wait_for_key(key, since, wait).await?,
                Read::Tree(start) => self.wait_for_tree(start, since, wait).await?,
            };
            if index > self.read_at() {
                return Ok(End::Changed);
            }
            // Consul's timer may run a little faster than ours.
            if index <= since && asked.elapsed() < wait.mul_f64(0.9) {
                return Ok(End::Broken);
            }
        }
    }

    async fn wait_for_tree(&mut self, start: &str, since: u64, wait: Duration) -> Result<u64, Error> {
        let listing = self.client.wait_for_tree(start, self.separator.unwrap_or('/'), since, wait).await?;
        if self.separator.is_none() && listing.names.len() > SHORT_LISTING {
            self.separator = best_separator(start, &listing.names);
        }
        Ok(listing.index)
    }

    async fn keep_checking(&self, check: &Check) -> Result<End, Error> {
        let (mut checked_at, mut not_before) = (0, Instant::now());
        loop {
            let since = self.read_at().max(checked_at);
            let mut index = self.next_write(check, since).await?;
            // If a read has followed the last check, that write was no false alarm.
            if self.read_at() < checked_at && Instant::now() < not_before {
                sleep_until(not_before).await;
                index = self.latest_index(check).await?;
            }
            if index < since {
                return Ok(End::Broken);
            }
            if index > self.read_at().max(since) {
                let asked = Instant::now();
                if self.has_changed(check).await? {
                    return Ok(End::Changed);
                }
                let spacing = check.spacing.max(asked.elapsed() * CHECK_SHARE).min(LONGEST_WAIT);
                (checked_at, not_before) = (index, asked + spacing.mul_f64(1.0 + fastrand::f64() / 4.0));
            }
        }
    }

    /// The index of all of KV, after a write near the checked keys or after some time.
    async fn next_write(&self, check: &Check, since: u64) -> Result<u64, Error> {
        let Some(alarm) = &check.alarm else {
            sleep(check.spacing).await;
            return self.latest_index(check).await;
        };
        let asked = Instant::now();
        let index = self.client.wait_for_tree(alarm, '/', since, wait_time()).await?.index;
        if index == since {
            // A proxy that does not let requests block must not be asked in a tight loop.
            sleep_until(asked + check.spacing).await;
        }
        Ok(index)
    }

    async fn latest_index(&self, check: &Check) -> Result<u64, Error> {
        // Unlike a key that exists, a folder's probe has the index of all of KV.
        let (folder, _) = check.reads[0].text().rsplit_once('/').expect("every key is in a folder");
        self.client.probe(&format!("{folder}/")).await
    }

    async fn has_changed(&self, check: &Check) -> Result<bool, Error> {
        let (since, mut keys, mut is_newer) = (self.read_at(), 0, false);
        for reads in check.reads.chunks(MAX_TXN_OPS) {
            let count = |entry: Entry| {
                keys += 1;
                is_newer |= entry.modify_index > since;
            };
            self.client.snapshot(reads, count).await?;
        }
        Ok(is_newer || keys != check.keys)
    }

    /// Never 0, with which a request does not wait.
    fn read_at(&self) -> u64 {
        (*self.read_at.borrow()).max(1)
    }
}

/// Varied, so that watches which start together drift apart.
fn wait_time() -> Duration {
    LONGEST_WAIT.mul_f64(0.8 + fastrand::f64() / 5.0)
}

/// The character that cuts a listing down to the fewest names. Only its index is of use.
fn best_separator(start: &str, names: &[String]) -> Option<char> {
    let ends: Vec<_> = names.iter().filter_map(|name| name.strip_prefix(start)).collect();
    let candidates: BTreeSet<_> = ends.iter().flat_map(|end| end.chars()).collect();
    let listed = |separator: &char| {
        ends.chunk_by(|left, right| left.split(*separator).next() == right.split(*separator).next()).count()
    };
    candidates.into_iter().filter(|c| c.is_ascii_alphanumeric() || "-_./".contains(*c)).min_by_key(listed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_separator_is_one_that_most_ids_have_early() {
        let names = ["db-1", "db-2", "i-0a", "i-0b", "web-1", "web-2"].map(|id| format!("data/f/{id}"));
        assert_eq!(best_separator("data/f/", &names), Some('-'));
    }

    #[test]
    fn no_wait_lasts_over_25_seconds() {
        assert!(LONGEST_WAIT + LONGEST_WAIT / 16 < Duration::from_secs(25) && wait_time() <= LONGEST_WAIT);
    }
}
