//! Every write that a keeper makes, each with the checks that keep it from racing a host or another keeper.

use consul_mine_client::{Error, MAX_TXN_OPS, Op};
use consul_mine_layout::{Eviction, FORMAT, HostId, Lasting, Prefix, Sighting};
use serde::Serialize;

use crate::{Census, Store};

/// One transaction.
#[derive(Debug, Default)]
pub(crate) struct Change(Vec<Step>);

#[derive(Debug)]
enum Step {
    /// The key has this index, or is missing for `None`.
    Check(String, Option<u64>),
    Set(String, Vec<u8>),
    Delete(String),
    DeleteFolder(String),
}

/// Makes the changes to one host's keys.
pub(crate) struct HostKeys<'a> {
    pub prefix: &'a Prefix,
    pub id: &'a HostId,
}

impl HostKeys<'_> {
    pub fn key(&self, key: &Lasting) -> String {
        self.prefix.lasting_key(key, self.id)
    }

    /// Writes a sighting, or removes a void one. Of two keepers, the first one's time stands.
    pub fn note(&self, census: &Census, sighting: Option<Sighting>) -> Change {
        let key = self.key(&Lasting::Sighting);
        Change(vec![
            self.check_manifest(census.manifest_index(self.id)),
            Step::Check(key.clone(), census.sightings.get(self.id).map(|old| old.index)),
            match sighting {
                Some(sighting) => set(key, &sighting),
                None => Step::Delete(key),
            },
        ])
    }

    /// The first change takes the host out of every answer. The others hold the hints that did not fit.
    pub fn erase(&self, manifest_index: u64, hints: &[String]) -> (Change, Vec<Change>) {
        let mut steps = vec![
            self.check_manifest(Some(manifest_index)),
            Step::Delete(self.key(&Lasting::Manifest)),
            Step::DeleteFolder(self.prefix.copies_folder(self.id)),
            Step::Delete(self.key(&Lasting::Unhinted)),
            Step::Delete(self.key(&Lasting::Sighting)),
        ];
        let mut hints = hints.iter().map(|fact| self.key(&Lasting::Hint(fact.clone())));
        steps.extend(hints.by_ref().take(MAX_TXN_OPS - steps.len()).map(Step::Delete));
        (Change(steps), self.sweep(None, &hints.collect::<Vec<_>>()))
    }

    /// Deletes keys that the manifest does not name, or that have no manifest.
    pub fn sweep(&self, manifest_index: Option<u64>, keys: &[String]) -> Vec<Change> {
        let change = |keys: &[String]| {
            let mut steps = vec![self.check_manifest(manifest_index)];
            steps.extend(keys.iter().cloned().map(Step::Delete));
            Change(steps)
        };
        keys.chunks(MAX_TXN_OPS - 1).map(change).collect()
    }

    pub fn evict(&self, now: u64) -> Change {
        Change(vec![set(self.key(&Lasting::Eviction), &Eviction { since: Some(now) })])
    }

    pub fn lift(&self) -> Change {
        Change(vec![Step::Delete(self.key(&Lasting::Eviction))])
    }

    fn check_manifest(&self, index: Option<u64>) -> Step {
        Step::Check(self.key(&Lasting::Manifest), index)
    }
}

fn set(key: String, value: &impl Serialize) -> Step {
    Step::Set(key, serde_json::to_vec(value).expect("a mark holds only numbers"))
}

impl Change {
    /// Several changes as one, which lands whole or not at all.
    pub fn joined(changes: impl IntoIterator<Item = Self>) -> Self {
        Self(changes.into_iter().flat_map(|change| change.0).collect())
    }

    /// False if a check failed, because someone else has written since.
    pub async fn apply(&self, store: &impl Store) -> Result<bool, Error> {
        let ops: Vec<_> = self.0.iter().map(Step::op).collect();
        let errors = match store.transact(&ops).await {
            Err(Error::RolledBack(errors)) => errors,
            outcome => return outcome.map(|()| true),
        };
        if let Some(denied) = errors.iter().find(|error| error.is_denied()) {
            let key = self.0.get(denied.op).map_or("keys", Step::key);
            return Err(Error::Denied { what: format!("writing {key}"), text: denied.what.clone() });
        }
        if errors.iter().all(|error| matches!(self.0.get(error.op), Some(Step::Check(..)))) {
            return Ok(false);
        }
        Err(Error::RolledBack(errors))
    }
}

impl Step {
    fn key(&self) -> &str {
        match self {
            Self::Check(key, _) | Self::Set(key, _) | Self::Delete(key) | Self::DeleteFolder(key) => key,
        }
    }

    fn op(&self) -> Op<'_> {
        match self {
            Self::Check(key, index) => Op::Check { key, index: *index },
            Self::Set(key, value) => Op::Set { key, value, flags: FORMAT },
            Self::Delete(key) => Op::Delete { key },
            Self::DeleteFolder(prefix) => Op::DeleteTree { prefix },
        }
    }
}
