//! The requests of one query: a few at a time, with a note of which keys they touched.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use consul_mine_client::{Entry, Read};
use futures_util::future::try_join_all;
use tokio::sync::Semaphore;

use crate::batch::Parts;
use crate::dependencies::Counter;
use crate::plan::Plan;
use crate::row::Table;
use crate::rows::Rows;
use crate::source::Source;
use crate::span::{self, Span};
use crate::{Dependencies, Error};

pub struct Fetcher<'a, S> {
    source: &'a S,
    turns: Semaphore,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// The folders and keys that the token was shown to be allowed, or soon will be.
    checked: BTreeSet<String>,
    /// Each with the number of keys that it found.
    reads: Vec<(Read, usize)>,
    wholes: Vec<Read>,
    index: Option<u64>,
}

impl<'a, S: Source> Fetcher<'a, S> {
    pub fn new(source: &'a S, connections: usize) -> Self {
        Self { source, turns: Semaphore::new(connections), notes: Mutex::default() }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An index that every read from now on reflects.
    pub async fn index(&self, folder: &str) -> Result<u64, Error> {
        if let Some(index) = self.notes().index {
            return Ok(index);
        }
        let _turn = self.turns.acquire().await;
        let index = self.source.index(folder).await?;
        self.notes().index = Some(index);
        Ok(index)
    }

    /// What the token may not read looks empty, so each folder that a query reads in is asked about.
    pub async fn check_readable(&self, places: impl IntoIterator<Item = String>) -> Result<(), Error> {
        let new: Vec<_> =
            places.into_iter().filter(|place| self.notes().checked.insert(place.clone())).collect();
        if !new.is_empty() {
            let _turn = self.turns.acquire().await;
            self.source.check_readable(&new).await?;
        }
        Ok(())
    }

    /// What follows `folder` in the keys that go on with `start`, held by a session or not.
    pub async fn list(&self, folder: &str, start: &str) -> Result<Vec<String>, Error> {
        let mut keys = self.keys(&[folder, start].concat()).await?;
        self.depend_on([folder, start].concat(), keys.len());
        keys.retain(|key| key.starts_with(folder));
        keys.iter_mut().for_each(|key| key.replace_range(..folder.len(), ""));
        Ok(keys)
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        let _turn = self.turns.acquire().await;
        Ok(self.source.keys(start).await?)
    }

    pub async fn children(&self, folder: &str) -> Result<Vec<String>, Error> {
        let _turn = self.turns.acquire().await;
        Ok(self.source.children(folder).await?)
    }

    pub async fn entries(&self, reads: &[Read], mut found: impl FnMut(Entry)) -> Result<(), Error> {
        let mut counter = Counter::new(reads);
        let _turn = self.turns.acquire().await;
        let snapshot = self.source.snapshot(reads, |entry| {
            counter.add(&entry.key);
            found(entry);
        });
        snapshot.await?;
        self.notes().reads.extend(counter.finish());
        Ok(())
    }

    pub async fn snapshot(&self, reads: &[Read], mut rows: Rows<'_>) -> Result<Table, Error> {
        self.entries(reads, |entry| rows.add(&entry)).await?;
        rows.finish()
    }

    /// The rows of these hosts, which are read by name or by the starts that they share.
    pub async fn rows_of(
        &self,
        plan: &Plan<'_>,
        mut ids: Vec<&str>,
        parts: Parts,
    ) -> Result<Vec<Table>, Error> {
        ids.sort_unstable();
        ids.dedup();
        let mut spans = span::cover(&ids);
        // The fleet's size is not known, so one prefix is listed to see how many others they all take in.
        if let (Some(sample), Some(folder)) = (span::sample(&spans), plan.folders(parts).first()) {
            let keys = unless_denied(self.keys(&[folder, sample.start()].concat()).await)?;
            if keys.is_some_and(|keys| span::is_too_wide(sample, keys.len())) {
                spans = span::by_name(&ids);
            }
        }
        self.rows(plan, &spans, Some(&ids), parts).await
    }

    /// The rows of the hosts in these spans, or of only the `wanted` ones among them. Both are sorted.
    pub async fn rows(
        &self,
        plan: &Plan<'_>,
        spans: &[Span],
        wanted: Option<&[&str]>,
        parts: Parts,
    ) -> Result<Vec<Table>, Error> {
        let mut snapshots = Vec::new();
        for batch in plan.batches(spans, parts) {
            snapshots.push(async move {
                let rows = Rows::new(plan, wanted.map(|ids| span::ids_within(batch.spans, ids)));
                let mut rows = self.snapshot(&batch.reads, rows).await?;
                // The read of a sparse folder may have strayed into other batches.
                if wanted.is_none() {
                    rows.retain(|id, row| {
                        row.extra().is_none() || batch.spans.iter().any(|span| span.takes_in(id))
                    });
                }
                Ok(rows)
            });
        }
        try_join_all(snapshots).await
    }

    /// Notes that the answer depends on a start of keys, which is known to hold this many.
    pub fn depend_on(&self, start: String, keys: usize) {
        self.notes().reads.push((Read::Tree(start), keys));
    }

    /// Notes reads that are made in parts.
    pub fn depend_on_wholes(&self, reads: Vec<Read>) {
        self.notes().wholes.extend(reads);
    }

    /// Runs some reads while no others run, and has the answer depend only on those in `folder`.
    pub async fn depending_only_on<T>(&self, folder: &str, reads: impl Future<Output = T>) -> T {
        let earlier = std::mem::take(&mut self.notes().reads);
        let outcome = reads.await;
        let mut notes = self.notes();
        notes.reads.retain(|(read, _)| read.text().starts_with(folder));
        notes.reads.extend(earlier);
        outcome
    }

    pub fn dependencies(&self) -> Dependencies {
        let mut notes = self.notes();
        Dependencies::new(std::mem::take(&mut notes.reads), std::mem::take(&mut notes.wholes))
    }
}

/// For a listing that only saves work. With `enable_key_list_policy`, a token may read and yet not list.
pub fn unless_denied<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::Consul(consul_mine_client::Error::Denied { .. })) => Ok(None),
        other => other.map(Some),
    }
}

/// The deepest folders that hold all that these reads find.
pub fn folders_of(reads: &[Read]) -> impl Iterator<Item = String> {
    reads.iter().filter_map(|read| Some(read.text()[..=read.text().rfind('/')?].to_owned()))
}
