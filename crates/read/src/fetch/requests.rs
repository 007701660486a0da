//! The requests of one query: a few at a time, with a note of which keys they touched.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use consul_mine_client::{Entry, Kv, Read};
use futures_util::future::try_join_all;
use tokio::sync::Semaphore;

use crate::answer::{Counter, Dependencies, Table, TableBuilder};
use crate::error::Error;
use crate::plan::batch::batches;
use crate::plan::span::{self, Span};
use crate::plan::{Parts, Plan};

pub struct Requests<'a, S> {
    consul: &'a S,
    turns: Semaphore,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// The folders and keys that the token was shown to be allowed, or soon will be.
    checked: BTreeSet<String>,
    /// Each with the number of keys that it found.
    reads: Vec<(Read, usize)>,
    uncut: Vec<Read>,
    index: Option<u64>,
}

impl<'a, S: Kv> Requests<'a, S> {
    pub fn new(consul: &'a S, connections: usize) -> Self {
        Self { consul, turns: Semaphore::new(connections), notes: Mutex::default() }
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
        // The next stale read may go to a server that is further behind.
        let index = self
            .consul
            .probe(folder)
            .await
            .map(|index| if self.consul.allows_stale() { 0 } else { index })?;
        self.notes().index = Some(index);
        Ok(index)
    }

    /// What the token may not read looks empty, so each folder that a query reads in is asked about.
    pub async fn check_readable(&self, places: impl IntoIterator<Item = String>) -> Result<(), Error> {
        let new: Vec<_> =
            places.into_iter().filter(|place| self.notes().checked.insert(place.clone())).collect();
        if !new.is_empty() {
            let _turn = self.turns.acquire().await;
            self.consul.check_readable(&new).await?;
        }
        Ok(())
    }

    /// What follows `folder` in the keys that go on with `id_prefix`, held by a session or not.
    pub async fn list(&self, folder: &str, id_prefix: &str) -> Result<Vec<String>, Error> {
        let mut keys = self.keys(&[folder, id_prefix].concat()).await?;
        self.depend_on([folder, id_prefix].concat(), keys.len());
        keys.retain(|key| key.starts_with(folder));
        keys.iter_mut().for_each(|key| key.replace_range(..folder.len(), ""));
        Ok(keys)
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let _turn = self.turns.acquire().await;
        Ok(self.consul.keys(prefix).await?)
    }

    pub async fn children(&self, folder: &str) -> Result<Vec<String>, Error> {
        let _turn = self.turns.acquire().await;
        Ok(self.consul.children(folder).await?)
    }

    pub async fn entries(&self, reads: &[Read], mut found: impl FnMut(Entry)) -> Result<(), Error> {
        let mut counter = Counter::new(reads);
        let _turn = self.turns.acquire().await;
        let snapshot = self.consul.complete_snapshot(reads, |entry| {
            counter.add(&entry.key);
            found(entry);
        });
        snapshot.await?;
        self.notes().reads.extend(counter.finish());
        Ok(())
    }

    pub async fn snapshot(&self, reads: &[Read], mut rows: TableBuilder<'_>) -> Result<Table, Error> {
        self.entries(reads, |entry| rows.add(&entry)).await?;
        Ok(rows.finish()?)
    }

    /// The rows of these hosts, which are read by name or by the prefixes that they share.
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
            let keys = unless_denied(self.keys(&[folder, sample.text()].concat()).await)?;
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
        for batch in batches(plan, spans, parts) {
            snapshots.push(async move {
                let rows =
                    TableBuilder::new(plan, parts, wanted.map(|ids| span::ids_within(batch.spans, ids)));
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

    /// Notes that the answer depends on a prefix, which is known to hold this many.
    pub fn depend_on(&self, prefix: String, keys: usize) {
        self.notes().reads.push((Read::Tree(prefix), keys));
    }

    /// Notes reads that are made in parts.
    pub fn depend_on_uncut(&self, reads: Vec<Read>) {
        self.notes().uncut.extend(reads);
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
        Dependencies::new(std::mem::take(&mut notes.reads), std::mem::take(&mut notes.uncut))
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
