//! Making the writes of a plan.

use std::collections::BTreeSet;

use consul_mine_client::{Error, MAX_TXN_OPS, Op, OpError};
use consul_mine_layout::FORMAT;

use super::Keys;
use crate::Store;
use crate::key::{Key, Observed};
use crate::plan::{Change, Put, Write};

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

impl<S: Store> Keys<S> {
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
        let indexes = self.store.transact(&ops).await.map_err(|error| self.explain(error, &keys))?;
        for (change, path) in changes.into_iter().zip(&paths) {
            let index = indexes.iter().rfind(|(written, _)| written == path).map_or(0, |(_, index)| *index);
            change.apply(observed, index);
        }
        Ok(())
    }

    async fn write_alone(&self, put: Put, observed: &mut Observed) -> Result<(), WriteError> {
        let Put { key, value, session, .. } = put;
        let path = self.path(&key);
        let outcome = match &session {
            Some(session) => self.store.acquire(&path, &value, FORMAT, session).await,
            None => self.store.replace(&path, &value, FORMAT, observed.get(&key).map(|old| old.index)).await,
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
        observed.remove(&key);
        observed.extend(self.fetch(&BTreeSet::from([key])).await?);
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
            match self.store.transact(&ops).await {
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
