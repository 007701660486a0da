//! Reads an answer again whenever a blocking query says that it may have changed.

use std::collections::BTreeSet;
use std::time::Duration;

use consul_mine_client::{Backoff, Change, Client};
use futures_util::{Stream, stream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{Error, Found, Mine, Query, Warning};

/// Also how long a connection that died in silence goes unnoticed, with the timeout on top.
const BLOCK_FOR: Duration = Duration::from_secs(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
/// The least time between two requests for one thing, however busy the mine is.
const MIN_SPACING: Duration = Duration::from_millis(100);

pub struct Update {
    pub found: Result<Found, Error>,
    /// Since the last update, Consul was out of reach or its index went backwards. It may have lost data.
    pub shaken: bool,
}

#[derive(Debug, PartialEq)]
enum News {
    Changed,
    Shaken,
    /// The token may not make a blocking query, so anything may have changed.
    Denied,
}

struct Follower<'a> {
    mine: &'a Mine,
    query: &'a Query,
    watched: BTreeSet<String>,
    watchers: JoinSet<()>,
    news: (mpsc::Sender<News>, mpsc::Receiver<News>),
    /// Whether the last read succeeded, so that the next one has to wait for news.
    is_current: bool,
    not_before: Instant,
    backoff: Backoff,
}

/// The first update comes at once. The stream never ends.
pub fn follow<'a>(mine: &'a Mine, query: &'a Query) -> impl Stream<Item = Update> {
    let follower = Follower {
        mine,
        query,
        watched: BTreeSet::new(),
        watchers: JoinSet::new(),
        news: mpsc::channel(64),
        is_current: false,
        not_before: Instant::now(),
        backoff: Backoff::new(MAX_RETRY_DELAY),
    };
    stream::unfold(follower, |mut follower| async { Some((follower.next().await, follower)) })
}

impl Follower<'_> {
    async fn next(&mut self) -> Update {
        let first = if self.is_current { self.news.1.recv().await } else { None };
        sleep_until(self.not_before).await;
        let news: Vec<_> =
            first.into_iter().chain(std::iter::from_fn(|| self.news.1.try_recv().ok())).collect();

        let started = Instant::now();
        let mut found = self.mine.read(self.query).await;
        self.is_current = found.is_ok();
        let pause = if let Ok(found) = &mut found {
            if news.iter().any(|news| matches!(news, News::Denied)) {
                found.warnings.push(Warning::Polling);
            }
            for folder in &found.folders - &self.watched {
                self.watchers.spawn(watch_folder(
                    self.mine.client.clone(),
                    folder.clone(),
                    self.news.0.clone(),
                ));
                self.watched.insert(folder);
            }
            self.backoff.reset();
            // A costly read is spaced out further, to leave Consul at least half of the time.
            started.elapsed().max(MIN_SPACING)
        } else {
            // Their waits may hang on a server that is gone, or count on an index that is.
            (self.watchers, self.watched) = Default::default();
            self.backoff.next(fastrand::f64())
        };
        self.not_before = Instant::now() + pause;
        let shaken = found.is_err() || news.contains(&News::Shaken);
        Update { found, shaken }
    }
}

/// Its first reply counts as a change, which covers whatever happened since the read that it follows.
async fn watch_folder(client: Client, folder: String, news: mpsc::Sender<News>) {
    let mut backoff = Backoff::new(MAX_RETRY_DELAY);
    let mut last: Option<Change> = None;
    loop {
        let asked = Instant::now();
        let reply =
            client.wait_for_change(&folder, last.map_or(0, |last| last.index.max(1)), BLOCK_FOR).await;
        let now = reply.as_ref().ok().copied();
        let found = match reply {
            // With enable_key_list_policy, a token that may read need not be one that may list.
            Err(consul_mine_client::Error::Denied { .. }) => Some(News::Denied),
            _ => judge(last, now),
        };
        if let Some(found) = found {
            let _ = news.send(found).await;
        }
        last = now;
        if now.is_some() {
            backoff.reset();
            sleep_until(asked + MIN_SPACING).await;
        } else {
            sleep(backoff.next(fastrand::f64())).await;
        }
    }
}

/// `None` stands for a failed request, or for none yet.
fn judge(last: Option<Change>, now: Option<Change>) -> Option<News> {
    match (last, now) {
        (_, None) => Some(News::Shaken),
        (Some(last), Some(now)) if now.index < last.index => Some(News::Shaken),
        // An empty folder reports the index of all of KV.
        (Some(last), Some(now)) if last == now || (last.is_empty && now.is_empty) => None,
        _ => Some(News::Changed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_changes_from_noise_and_from_lost_data() {
        let at = |index, is_empty| Some(Change { index, is_empty });
        assert_eq!(judge(None, at(5, true)), Some(News::Changed));
        assert_eq!(judge(at(5, false), at(5, false)), None);
        assert_eq!(judge(at(5, false), at(6, false)), Some(News::Changed));
        assert_eq!(judge(at(5, true), at(6, true)), None);
        assert_eq!(judge(at(5, false), at(2, false)), Some(News::Shaken));
        assert_eq!(judge(at(5, false), None), Some(News::Shaken));
    }
}
