//! The requests of one query: a few at a time, with a note of which keys they touched.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use consul_mine_client::{Entry, Kv, Read};
use consul_mine_layout::escape::unescape;
use consul_mine_layout::refill::Return;
use consul_mine_layout::{Folder, Prefix};
use tokio::sync::Semaphore;

use crate::answer::{Counter, Dependencies, Session, Table, TableBuilder, Warning};
use crate::error::Error;

/// By escaped id.
pub type Returns = BTreeMap<String, Return>;

pub struct Requests<'a, S> {
    consul: &'a S,
    returned_folder: String,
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
    /// `None` until a snapshot has looked.
    returns: Option<Returns>,
    /// The hosts that were left out in the middle of a change.
    given_up: BTreeSet<String>,
}

impl<'a, S: Kv> Requests<'a, S> {
    pub fn new(consul: &'a S, prefix: &Prefix, connections: usize) -> Self {
        Self {
            consul,
            returned_folder: prefix.live_folder(Folder::Returned),
            turns: Semaphore::new(connections),
            notes: Mutex::default(),
        }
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
    pub async fn names(&self, folder: &str, id_prefix: &str) -> Result<Vec<String>, Error> {
        let _turn = self.turns.acquire().await;
        let mut keys = self.consul.keys(&[folder, id_prefix].concat()).await?;
        keys.retain(|key| key.starts_with(folder));
        keys.iter_mut().for_each(|key| key.replace_range(..folder.len(), ""));
        Ok(keys)
    }

    /// [`Self::names`], on which the answer depends.
    pub async fn list(&self, folder: &str, id_prefix: &str) -> Result<Vec<String>, Error> {
        let names = self.names(folder, id_prefix).await?;
        self.depend_on([folder, id_prefix].concat(), names.len());
        Ok(names)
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

    pub async fn table(&self, reads: Vec<Read>, mut table: TableBuilder<'_>) -> Result<Table, Error> {
        if !reads.is_empty() {
            let returns = self.with_returns(reads, |entry| table.add(&entry)).await?;
            self.notes().returns.get_or_insert_default().extend(returns);
        }
        Ok(table.finish()?)
    }

    /// The markers that the snapshots so far have held.
    pub async fn returns(&self) -> Result<Returns, Error> {
        let seen = self.notes().returns.clone();
        match seen {
            Some(returns) => Ok(returns),
            None => self.read_returns().await,
        }
    }

    pub async fn read_returns(&self) -> Result<Returns, Error> {
        self.with_returns(Vec::new(), |_| ()).await
    }

    /// The markers of a refill are read in the same snapshot as the keys that it may have left short.
    async fn with_returns(
        &self,
        mut reads: Vec<Read>,
        mut found: impl FnMut(Entry),
    ) -> Result<Returns, Error> {
        reads.push(Read::Tree(self.returned_folder.clone()));
        let mut returns = Returns::new();
        let sort = |entry: Entry| match entry.key.strip_prefix(&self.returned_folder) {
            // One that no session holds would never expire.
            Some(id) if Session::of(&entry).is_some() => {
                let marker = entry.decode().ok().and_then(|bytes| Return::parse(&bytes));
                returns.extend(marker.map(|marker| (id.to_owned(), marker)));
            }
            Some(_) => {}
            None => found(entry),
        };
        self.entries(&reads, sort).await?;
        Ok(returns)
    }

    pub fn give_up_on(&self, id: &str) {
        self.notes().given_up.insert(id.to_owned());
    }

    pub fn has_given_up_on(&self, id: &str) -> bool {
        self.notes().given_up.contains(id)
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let warning = |id: &String| Some(Warning::CutShort { id: unescape(id)?.parse().ok()? });
        self.notes().given_up.iter().filter_map(warning).collect()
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

    /// A marker of a return changes no answer by coming. It only ends a refill by going.
    pub fn dependencies(&self, is_refilling: bool) -> Dependencies {
        let mut notes = self.notes();
        notes.reads.retain(|(read, keys)| read.text() != self.returned_folder || (is_refilling && *keys > 0));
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
