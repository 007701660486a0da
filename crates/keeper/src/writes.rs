//! Every write that a keeper makes, each with the checks that keep it from racing a host or another keeper.

use consul_mine_client::{Error, Kv, MAX_TXN_OPS, Op};
use consul_mine_layout::{DownNote, Eviction, FORMAT, HostId, Lasting, Prefix};
use serde::Serialize;

use crate::Fleet;

/// A full transaction of keys this long is still far from Consul's limit. No agent writes a longer one.
const USUAL_KEY_BYTES: usize = 4096;
/// No agent has more. A manifest may name any number, and the sweep finds those that exist.
const MOST_HINTS: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct Transaction(Vec<Step>);

#[derive(Debug)]
enum Step {
    /// The key has this index, or is missing for `None`.
    Check(String, Option<u64>),
    Set(String, Vec<u8>),
    Delete(String),
    DeleteFolder(String),
}

/// Makes the transactions on one host's keys.
pub(crate) struct HostKeys<'a> {
    pub prefix: &'a Prefix,
    pub id: &'a HostId,
}

impl HostKeys<'_> {
    pub fn key(&self, key: &Lasting) -> String {
        self.prefix.lasting_key(key, self.id)
    }

    /// Writes a note, or removes a void one. Of two keepers, the first one's stands.
    pub fn note(&self, fleet: &Fleet, note: Option<DownNote>) -> Transaction {
        let key = self.key(&Lasting::DownNote);
        Transaction(vec![
            self.check_manifest(fleet.manifest_index(self.id)),
            Step::Check(key.clone(), fleet.notes.get(self.id).map(|old| old.index)),
            match note {
                Some(note) => set(key, &note),
                None => Step::Delete(key),
            },
        ])
    }

    /// The first transaction takes the host out of every answer. The others hold the hints that did not fit.
    pub fn erase(&self, manifest_index: u64, hints: &[String]) -> (Transaction, Vec<Transaction>) {
        let mut steps = vec![
            self.check_manifest(Some(manifest_index)),
            Step::Delete(self.key(&Lasting::Manifest)),
            Step::DeleteFolder(self.prefix.copies_folder(self.id)),
            Step::Delete(self.key(&Lasting::Unhinted)),
            Step::Delete(self.key(&Lasting::DownNote)),
        ];
        let hints = hints.iter().take(MOST_HINTS).map(|fact| self.key(&Lasting::Hint(fact.clone())));
        let mut hints = hints.filter(|key| key.len() <= USUAL_KEY_BYTES);
        steps.extend(hints.by_ref().take(MAX_TXN_OPS - steps.len()).map(Step::Delete));
        (Transaction(steps), self.sweep(None, hints.collect()))
    }

    /// Deletes keys that the manifest does not name, or that have no manifest. A long key goes last and alone.
    pub fn sweep(&self, manifest_index: Option<u64>, keys: Vec<String>) -> Vec<Transaction> {
        let transaction = |keys: &[String]| {
            let mut steps = vec![self.check_manifest(manifest_index)];
            steps.extend(keys.iter().cloned().map(Step::Delete));
            Transaction(steps)
        };
        let (usual, long): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| key.len() <= USUAL_KEY_BYTES);
        usual.chunks(MAX_TXN_OPS - 1).chain(long.chunks(1)).map(transaction).collect()
    }

    pub fn evict(&self, now: u64) -> Transaction {
        Transaction(vec![set(self.key(&Lasting::Eviction), &Eviction { since: Some(now) })])
    }

    pub fn lift(&self) -> Transaction {
        Transaction(vec![Step::Delete(self.key(&Lasting::Eviction))])
    }

    /// Changes nothing, and needs the right to write the mark.
    pub fn check_not_evicted(&self) -> Transaction {
        Transaction(vec![Step::Check(self.key(&Lasting::Eviction), None)])
    }

    fn check_manifest(&self, index: Option<u64>) -> Step {
        Step::Check(self.key(&Lasting::Manifest), index)
    }
}

fn set(key: String, value: &impl Serialize) -> Step {
    Step::Set(key, serde_json::to_vec(value).expect("a mark has only text keys"))
}

/// Whether a write failed for what one host has in Consul, or for a rule about its keys, so that work on the
/// others can go on.
pub(crate) fn is_one_hosts_fault(error: &Error) -> bool {
    matches!(error, Error::TooLarge(_) | Error::RolledBack(_) | Error::Denied { .. })
        && !error.is_unknown_token()
}

impl Transaction {
    /// Several as one, which lands whole or not at all.
    pub fn joined(transactions: impl IntoIterator<Item = Self>) -> Self {
        Self(transactions.into_iter().flat_map(|transaction| transaction.0).collect())
    }

    /// False if a check failed, because someone else has written since.
    pub async fn apply(&self, kv: &impl Kv) -> Result<bool, Error> {
        let ops: Vec<_> = self.0.iter().map(Step::op).collect();
        let errors = match kv.transact(&ops).await {
            Err(Error::RolledBack(errors)) => errors,
            outcome => return outcome.map(|_| true),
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
