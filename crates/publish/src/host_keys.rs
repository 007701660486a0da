//! Reads one host's keys, and carries out the writes of a plan.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_client::{Error, Kv, MAX_TXN_OPS, Op, OpError, Read, SessionId, Stored};
use consul_mine_layout::{Column, FORMAT, Lasting};

use crate::Identity;
use crate::key::{self, Key, Observed};
use crate::plan::{Change, Put, Write};

/// A host with less than this in its values reads them all back, which takes one request less.
const CHEAP_TO_READ_BYTES: usize = 64 * 1024;
/// A shorter value costs no more to read than to check.
const WORTH_CHECKING_BYTES: usize = 256;

pub struct HostKeys<K> {
    pub kv: K,
    pub identity: Identity,
}

/// Why a write was not made.
pub enum WriteError {
    /// The token may not write these keys, without which the host can still be published.
    Denied(Vec<Key>),
    Failed(Error),
}

impl From<Error> for WriteError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl<K: Kv> HostKeys<K> {
    pub fn path(&self, key: &Key) -> String {
        key.path(&self.identity)
    }

    /// Reads the `expected` keys, those seen `before`, and any others that the record or the manifest names.
    pub async fn read(&self, mut expected: BTreeSet<Key>, before: &Observed) -> Result<Observed, Error> {
        // These sort first. Writes depend on the first two being unchanged, which covers the later reads too.
        expected.extend([Key::Record, Key::Manifest, Key::Eviction]);
        expected.extend(before.keys().cloned());
        let large = large_values(before);
        let first: BTreeSet<_> = expected.into_iter().filter(|key| !large.contains_key(key)).collect();
        let mut observed = self.fetch(&first).await?;
        observed.extend(self.unchanged(&large).await?);

        let record = key::record(&observed).unwrap_or_default();
        let live: Vec<_> = record.keys.iter().filter_map(|text| Column::parse(text)).map(Key::Live).collect();
        let lasting = key::manifest(&observed).as_ref().map(key::named_by).unwrap_or_default();
        let rest = live.iter().chain(&lasting).chain(large.keys().copied());
        let rest = rest.filter(|key| !first.contains(key) && !observed.contains_key(key)).cloned().collect();
        observed.extend(self.fetch(&rest).await?);
        // A key that the token may no longer read looks missing. Only deleting it shows that it is gone.
        for key in live {
            observed.entry(key).or_default();
        }
        Ok(observed)
    }

    /// Notes the mark in `observed`, if there is one.
    pub async fn is_evicted(&self, observed: &mut Observed) -> Result<bool, Error> {
        observed.extend(self.fetch(&BTreeSet::from([Key::Eviction])).await?);
        Ok(observed.contains_key(&Key::Eviction))
    }

    /// Writes the host's own eviction mark. Returns its index, or `None` if the token may not.
    pub async fn put_back_eviction(&self, value: &[u8]) -> Result<Option<u64>, Error> {
        match self.kv.transact(&[Op::Set { key: &self.path(&Key::Eviction), value, flags: FORMAT }]).await {
            Ok(written) => Ok(written.first().map(|(_, index)| *index)),
            Err(Error::RolledBack(errors)) if errors.iter().any(OpError::is_denied) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The index of a key. For a missing one, that of its deletion or of a later write.
    pub async fn index_of(&self, key: &Key) -> Result<u64, Error> {
        self.kv.wait_for_key(&self.path(key), 0, Duration::ZERO).await
    }

    /// On a node that the token has no rights to, the session is left to expire.
    pub async fn end_session(&self, session: &SessionId) -> Result<(), Error> {
        match self.kv.destroy_session(session).await {
            Err(Error::Denied { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// Adds to `observed` whatever else the host's folder of copies holds.
    pub async fn add_stray_copies(&self, observed: &mut Observed) -> Result<(), Error> {
        let prefix = &self.identity.prefix;
        let paths = match self.kv.keys(&prefix.copies_folder(&self.identity.id)).await {
            // A token that may not list them may not delete them either.
            Err(Error::Denied { .. }) => Vec::new(),
            listed => listed?,
        };
        let copies = paths.iter().filter_map(|path| match prefix.parse_lasting_key(path)? {
            (Lasting::Copy(column), _) => Some(Key::Copy(column)),
            _ => None,
        });
        let strays = copies.filter(|key| !observed.contains_key(key)).collect();
        observed.extend(self.fetch(&strays).await?);
        Ok(())
    }

    pub async fn fetch(&self, keys: &BTreeSet<Key>) -> Result<Observed, Error> {
        let mut observed = Observed::new();
        for chunk in Vec::from_iter(keys).chunks(MAX_TXN_OPS) {
            let by_path: BTreeMap<_, _> = chunk.iter().map(|key| (self.path(key), *key)).collect();
            let reads: Vec<_> = by_path.keys().cloned().map(Read::Key).collect();
            for (path, stored) in self.kv.stored(&reads).await? {
                if let Some(key) = by_path.get(&path) {
                    observed.insert((*key).clone(), stored);
                }
            }
        }
        Ok(observed)
    }

    /// Those of `known` that still have their index. A transaction of checks sends no value either way,
    /// and costs no Raft entry.
    pub async fn unchanged(&self, known: &BTreeMap<&Key, &Stored>) -> Result<Observed, Error> {
        let mut unchanged = Observed::new();
        for chunk in Vec::from_iter(known).chunks(MAX_TXN_OPS) {
            let paths: Vec<_> = chunk.iter().map(|(key, _)| self.path(key)).collect();
            let checks = chunk.iter().zip(&paths);
            let checks: Vec<_> =
                checks.map(|((_, stored), key)| Op::Check { key, index: Some(stored.index) }).collect();
            let failed = match self.kv.transact(&checks).await {
                Ok(_) => Vec::new(),
                // A denial stops Consul before it has made the other checks.
                Err(Error::RolledBack(errors)) if errors.iter().any(|error| error.is_denied()) => continue,
                Err(Error::RolledBack(errors)) => errors.into_iter().map(|error| error.op).collect(),
                Err(error) => return Err(error),
            };
            let passed = chunk.iter().enumerate().filter(|(op, _)| !failed.contains(op));
            unchanged.extend(passed.map(|(_, (key, stored))| ((**key).clone(), (**stored).clone())));
        }
        Ok(unchanged)
    }

    /// Makes one write, and brings `observed` up to date with it.
    pub async fn write(&self, write: Write, observed: &mut Observed) -> Result<(), WriteError> {
        match write {
            Write::Transaction(changes) => self.transact(changes, observed).await,
            Write::Alone(put) => self.write_alone(put, observed).await,
        }
    }

    async fn transact(&self, mut changes: Vec<Change>, observed: &mut Observed) -> Result<(), WriteError> {
        // Without this check, a write planned before Consul was rolled back would mix two states.
        changes.insert(0, Change::Check(Key::Record));
        let paths: Vec<_> = changes.iter().map(|change| self.path(change.key())).collect();
        let (mut ops, mut keys) = (Vec::new(), Vec::new());
        for (change, path) in changes.iter().zip(&paths) {
            ops.extend(ops_of(change, path, observed));
            keys.resize(ops.len(), change.key());
        }
        let indexes = self.kv.transact(&ops).await.map_err(|error| self.explain(error, &keys))?;
        for (change, path) in changes.into_iter().zip(&paths) {
            let index = indexes.iter().rfind(|(written, _)| written == path).map_or(0, |(_, index)| *index);
            change.apply(observed, index);
        }
        Ok(())
    }

    async fn write_alone(&self, put: Put, observed: &mut Observed) -> Result<(), WriteError> {
        let locks_with = put.locks_with(observed).cloned();
        let Put { key, value, .. } = put;
        let path = self.path(&key);
        let outcome = match &locks_with {
            Some(session) => self.kv.acquire(&path, &value, FORMAT, session).await,
            None => self.kv.replace(&path, &value, FORMAT, observed.get(&key).map(|old| old.index)).await,
        };
        match outcome {
            Ok(true) => {}
            Ok(false) => {
                let what = format!("someone else has taken or changed {path}");
                return Err(Error::RolledBack(vec![OpError { op: 0, what }]).into());
            }
            Err(Error::Denied { .. }) if !key.is_essential() => return Err(WriteError::Denied(vec![key])),
            Err(error) => return Err(error.into()),
        }
        // This kind of write does not return the key's index, on which the next write and check depend.
        let written = self.fetch(&BTreeSet::from([key.clone()])).await?;
        observed.remove(&key);
        observed.extend(written);
        Ok(())
    }

    /// Which of these keys the token still may not write. Consul checks rights before anything else, so a
    /// transaction that is bound to fail finds that out, at no Raft entry while any is denied.
    pub async fn still_denied(&self, denied: &BTreeSet<Key>) -> Result<BTreeSet<Key>, Error> {
        let record = self.path(&Key::Record);
        let mut still = BTreeSet::new();
        for chunk in Vec::from_iter(denied).chunks(MAX_TXN_OPS - 1) {
            let paths: Vec<_> = chunk.iter().map(|key| self.path(key)).collect();
            let mut ops: Vec<_> = paths.iter().map(|key| Op::Delete { key }).collect();
            ops.push(Op::Check { key: &record, index: Some(u64::MAX) });
            match self.kv.transact(&ops).await {
                Err(Error::RolledBack(errors)) => still.extend(denied_keys(&errors, chunk)),
                other => drop(other?),
            }
        }
        Ok(still)
    }

    /// `keys` has the key of each operation.
    fn explain(&self, error: Error, keys: &[&Key]) -> WriteError {
        let Error::RolledBack(errors) = &error else { return error.into() };
        let denied = denied_keys(errors, keys);
        match denied.iter().find(|key| key.is_essential()) {
            Some(key) => Error::Denied {
                what: format!("writing {}", self.path(key)),
                text: "Permission denied".into(),
            }
            .into(),
            None if denied.is_empty() => error.into(),
            None => WriteError::Denied(denied),
        }
    }
}

fn ops_of<'a>(change: &'a Change, key: &'a str, observed: &Observed) -> Vec<Op<'a>> {
    match change {
        Change::Check(checked) => {
            vec![Op::Check { key, index: observed.get(checked).map(|stored| stored.index) }]
        }
        Change::Delete(_) => vec![Op::Delete { key }],
        Change::Put(Put { value, session, deletes_first, .. }) => {
            let put = match session {
                Some(session) => Op::Lock { key, value, flags: FORMAT, session },
                None => Op::Set { key, value, flags: FORMAT },
            };
            if *deletes_first { vec![Op::Delete { key }, put] } else { vec![put] }
        }
    }
}

fn denied_keys(errors: &[OpError], keys: &[&Key]) -> Vec<Key> {
    errors
        .iter()
        .filter(|error| error.is_denied())
        .filter_map(|error| keys.get(error.op).copied().cloned())
        .collect()
}

/// The values to check by their index, so that a read-back costs what has changed.
fn large_values(observed: &Observed) -> BTreeMap<&Key, &Stored> {
    let values = || observed.iter().filter(|(key, _)| matches!(key, Key::Live(_) | Key::Copy(_)));
    if values().map(|(_, stored)| stored.value.len()).sum::<usize>() < CHEAP_TO_READ_BYTES {
        return BTreeMap::new();
    }
    values().filter(|(_, stored)| stored.value.len() >= WORTH_CHECKING_BYTES).collect()
}
