//! Reading the keys back.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::{Error, MAX_TXN_OPS, Op};
use consul_mine_layout::{Column, Lasting};

use super::Keys;
use crate::key::{self, Key, Observed};
use crate::{Store, Stored};

/// A host with less than this in its values reads them all back, which takes one request less.
const CHEAP_TO_READ_BYTES: usize = 64 * 1024;
/// A shorter value costs no more to read than to check.
const WORTH_CHECKING_BYTES: usize = 256;

impl<S: Store> Keys<S> {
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

    /// Reads only the record and the manifest.
    pub async fn read_summaries(&self) -> Result<Observed, Error> {
        self.fetch(&BTreeSet::from([Key::Record, Key::Manifest])).await
    }

    pub async fn is_evicted(&self) -> Result<bool, Error> {
        Ok(!self.fetch(&BTreeSet::from([Key::Eviction])).await?.is_empty())
    }

    /// Adds to `observed` whatever else the host's folder of copies holds.
    pub async fn add_stray_copies(&self, observed: &mut Observed) -> Result<(), Error> {
        let prefix = &self.identity.prefix;
        let paths = match self.store.keys(&prefix.copies_folder(&self.identity.id)).await {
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

    pub(super) async fn fetch(&self, keys: &BTreeSet<Key>) -> Result<Observed, Error> {
        let mut observed = Observed::new();
        for chunk in Vec::from_iter(keys).chunks(MAX_TXN_OPS) {
            let by_path: BTreeMap<_, _> = chunk.iter().map(|key| (self.path(key), *key)).collect();
            for (path, stored) in self.store.snapshot(by_path.keys().cloned().collect()).await? {
                if let Some(key) = by_path.get(&path) {
                    observed.insert((*key).clone(), stored);
                }
            }
        }
        Ok(observed)
    }

    /// Those of `known` that still have their index. A transaction of checks sends no value either way,
    /// and costs no Raft entry.
    async fn unchanged(&self, known: &BTreeMap<&Key, &Stored>) -> Result<Observed, Error> {
        let mut unchanged = Observed::new();
        for chunk in Vec::from_iter(known).chunks(MAX_TXN_OPS) {
            let paths: Vec<_> = chunk.iter().map(|(key, _)| self.path(key)).collect();
            let checks = chunk.iter().zip(&paths);
            let checks: Vec<_> =
                checks.map(|((_, stored), key)| Op::Check { key, index: Some(stored.index) }).collect();
            let failed = match self.store.transact(&checks).await {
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
}

/// The values to check by their index, so that a read-back costs what has changed.
fn large_values(observed: &Observed) -> BTreeMap<&Key, &Stored> {
    let values = || observed.iter().filter(|(key, _)| matches!(key, Key::Live(_) | Key::Copy(_)));
    if values().map(|(_, stored)| stored.value.len()).sum::<usize>() < CHEAP_TO_READ_BYTES {
        return BTreeMap::new();
    }
    values().filter(|(_, stored)| stored.value.len() >= WORTH_CHECKING_BYTES).collect()
}
