//! Runs the planned waits, each as a task, and says when one has seen a change.
//!
//! Consul walks a whole prefix when a wait starts and again when it ends. So a wait that has ended starts again
//! only after the next read, and one that has not is left running.
//!
//! Each wait holds a connection, and Consul takes only so many from one address, which the host's agent shares. So
//! a watch asks now and then whether one more can be had. If not, it gives up its own for a while, and polls. The
//! more watches there are, the sooner one of them notices.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_client::{Backoff, Client, Entry, Error, MAX_TXN_OPS, Read};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::plan::{Check, Wait};
use super::{MAX_RETRY_DELAY, Polling};

/// With the sixteenth that Consul adds, this is under 25 s. Some proxies and Consul versions cut a reply at 30 s.
const LONGEST_WAIT: Duration = Duration::from_secs(23);
/// A listing with more names than this is worth shortening.
const SHORT_LISTING: usize = 32;
/// A check that Consul is slow to answer is spaced out by this many times its length.
const CHECK_SHARE: u32 = 20;
/// Long enough for new waits to have their connections.
const LOOK_FOR_ROOM_AFTER: Duration = Duration::from_millis(200);
/// This and the next are the longest. Each is at least half as long.
const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_secs(40);
const GIVE_UP_FOR: Duration = Duration::from_secs(240);

/// Why it is time to read again.
#[derive(PartialEq)]
pub enum Cause {
    /// A key that this wait covers has changed after an index.
    Change {
        wait: Wait,
        since: u64,
    },
    /// Consul ended a wait with no change to show for it, as it does when a snapshot is restored.
    Restore,
    Other,
}

/// How a wait ended.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Changed,
    /// Before its time, with no change.
    Early,
    Failed,
    Denied,
    /// Consul takes no more connections.
    Crowded,
}

type Ends = mpsc::UnboundedSender<(End, Cause)>;

pub struct Waits {
    client: Client,
    /// Dropping it ends the tasks.
    tasks: JoinSet<()>,
    /// Each with the index after which it looks for changes.
    running: BTreeMap<Wait, (AbortHandle, watch::Sender<u64>)>,
    looking_for_room: Option<AbortHandle>,
    ends: (Ends, mpsc::UnboundedReceiver<(End, Cause)>),
    are_denied: bool,
    given_up_until: Option<Instant>,
}

impl Waits {
    pub fn new(client: Client) -> Self {
        let (tasks, running, looking_for_room, are_denied, given_up_until) = Default::default();
        Self {
            client,
            tasks,
            running,
            looking_for_room,
            ends: mpsc::unbounded_channel(),
            are_denied,
            given_up_until,
        }
    }

    /// The client to read with. While the waits are given up, it keeps no connection open.
    pub fn client(&self) -> Client {
        if self.are_given_up() { self.client.closing_connections() } else { self.client.clone() }
    }

    /// Waits for what changes after a read that reflects `index`.
    pub fn start(&mut self, plan: Vec<Wait>, index: u64) {
        // A wait that saw a change starts again from `index`, and ends at once if the read missed it.
        let ends: Vec<_> = std::iter::from_fn(|| self.ends.1.try_recv().ok()).collect();
        for end in ends.into_iter().filter(|(end, _)| !matches!(end, End::Changed | End::Failed)) {
            let _ = self.ends.0.send(end);
        }
        for (_, (task, _)) in self.running.extract_if(.., |wait, _| !plan.contains(wait)) {
            task.abort();
        }
        while self.tasks.try_join_next().is_some() {}
        let client = self.client();
        for wait in plan {
            let (_, since) = self.running.entry(wait).or_insert_with_key(|wait| {
                let (sender, since) = watch::channel(index);
                let task = Task { client: client.clone(), since, separator: None };
                (self.tasks.spawn(task.run(wait.clone(), self.ends.0.clone())), sender)
            });
            since.send_replace(index);
        }
        if self.looking_for_room.is_none() && !self.are_given_up() {
            self.looking_for_room = Some(self.tasks.spawn(look_for_room(client, self.ends.0.clone())));
        }
    }

    /// Starts one wait again, after a read of its keys alone that reflects `index`.
    pub fn resume(&self, wait: &Wait, index: u64) {
        if let Some((_, since)) = self.running.get(wait) {
            since.send_replace(index);
        }
    }

    /// Ends them all, which closes their connections.
    pub fn stop(&mut self) {
        let Self { are_denied, given_up_until, .. } = *self;
        *self = Self { are_denied, given_up_until, ..Self::new(self.client.clone()) };
    }

    pub fn give_up(&mut self) {
        self.stop();
        self.given_up_until = Some(Instant::now() + up_to(GIVE_UP_FOR));
    }

    pub fn are_given_up(&self) -> bool {
        self.given_up_until.is_some()
    }

    /// Returns when it is time to read again.
    pub async fn ended(&mut self) -> Cause {
        tokio::select! {
            Some((end, cause)) = self.ends.1.recv() => {
                self.are_denied |= end == End::Denied;
                if end == End::Crowded {
                    self.give_up();
                }
                cause
            }
            () = crate::until(self.given_up_until) => {
                self.given_up_until = None;
                self.stop();
                Cause::Other
            }
        }
    }

    pub fn polling(&self) -> Option<Polling> {
        self.given_up_until.map(|_| Polling::Crowded).or(self.are_denied.then_some(Polling::Denied))
    }
}

/// Each look closes the connection that it took, new or idle, so it leaves room for one or finds that there is none.
async fn look_for_room(client: Client, ends: Ends) {
    let client = client.closing_connections();
    sleep(LOOK_FOR_ROOM_AFTER).await;
    while !client.leader().await.is_err_and(|error| error.is_connection_cut()) {
        sleep(up_to(LOOK_FOR_ROOM_EVERY)).await;
    }
    let _ = ends.send((End::Crowded, Cause::Other));
}

fn up_to(longest: Duration) -> Duration {
    longest.mul_f64(0.5 + fastrand::f64() / 2.0)
}

struct Task {
    client: Client,
    since: watch::Receiver<u64>,
    separator: Option<char>,
}

impl Task {
    async fn run(mut self, wait: Wait, ends: Ends) {
        let (mut backoff, mut last_end) = (Backoff::new(MAX_RETRY_DELAY), End::Changed);
        loop {
            let started = Instant::now();
            let outcome = match &wait {
                Wait::Exact(read) => self.wait_exactly(read).await,
                Wait::Check(check) => self.keep_checking(check).await,
            };
            let end = outcome.unwrap_or_else(|error| match error {
                Error::Denied { .. } => End::Denied,
                _ => End::Failed,
            });
            match end {
                End::Changed => backoff.reset(),
                // Where no wait ever works, this is how often the query is read.
                _ => sleep_until(started + backoff.next(fastrand::f64())).await,
            }
            let cause = match (end, std::mem::replace(&mut last_end, end)) {
                (End::Changed, _) => Cause::Change { wait: wait.clone(), since: self.since() },
                // Behind a proxy that lets no request block, every wait ends early.
                (End::Early, End::Early) => Cause::Other,
                (End::Early, _) => Cause::Restore,
                _ => Cause::Other,
            };
            self.since.mark_unchanged();
            if ends.send((end, cause)).is_err() || self.since.changed().await.is_err() {
                return;
            }
        }
    }

    async fn wait_exactly(&mut self, read: &Read) -> Result<End, Error> {
        loop {
            let (since, asked, wait) = (self.since(), Instant::now(), wait_time());
            let index = match read {
                Read::Key(key) => self.client.wait_for_key(key, since, wait).await?,
                Read::Tree(prefix) => self.wait_for_tree(prefix, since, wait).await?,
            };
            if index > self.since() {
                return Ok(End::Changed);
            }
            // Consul's timer may run a little faster than ours.
            if index <= since && asked.elapsed() < wait.mul_f64(0.9) {
                return Ok(End::Early);
            }
        }
    }

    async fn wait_for_tree(&mut self, prefix: &str, since: u64, wait: Duration) -> Result<u64, Error> {
        let listing = self.client.wait_for_tree(prefix, self.separator.unwrap_or('/'), since, wait).await?;
        if self.separator.is_none() && listing.names.len() > SHORT_LISTING {
            self.separator = best_separator(prefix, &listing.names);
        }
        Ok(listing.index)
    }

    async fn keep_checking(&self, check: &Check) -> Result<End, Error> {
        let (mut checked_at, mut not_before) = (0, Instant::now());
        loop {
            let since = self.since().max(checked_at);
            let mut index = self.next_write(check, since).await?;
            // If a read has followed the last check, that write changed the answer.
            if self.since() < checked_at && Instant::now() < not_before {
                sleep_until(not_before).await;
                index = self.latest_index(check).await?;
            }
            if index < since {
                return Ok(End::Early);
            }
            if index > self.since().max(since) {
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
        let Some(nearby) = &check.wait_on else {
            sleep(check.spacing).await;
            return self.latest_index(check).await;
        };
        let asked = Instant::now();
        let index = self.client.wait_for_tree(nearby, '/', since, wait_time()).await?.index;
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
        let (since, mut keys, mut is_newer) = (self.since(), 0, false);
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
    fn since(&self) -> u64 {
        (*self.since.borrow()).max(1)
    }
}

/// Varied, so that watches which start together drift apart.
fn wait_time() -> Duration {
    LONGEST_WAIT.mul_f64(0.8 + fastrand::f64() / 5.0)
}

/// The character that cuts a listing down to the fewest names. Only its index is of use.
pub fn best_separator(prefix: &str, names: &[String]) -> Option<char> {
    let ends: Vec<_> = names.iter().filter_map(|name| name.strip_prefix(prefix)).collect();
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
