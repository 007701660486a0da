//! Reads one host's keys, and carries out the writes of a plan.

use std::collections::BTreeSet;

use consul_mine_client::{Error, MAX_TXN_OPS, Op, OpError, SessionId};
use consul_mine_layout::{Column, FORMAT};

use super::plan::{self, Change, Observed, Write};
use super::{Identity, Store, Stored};

pub(super) struct Keys<S> {
    pub store: S,
    pub identity: Identity,
}

/// Why a write was not made.
pub(super) enum Setback {
    /// The token may not write these keys, without which the host can still be published.
    Denied(Vec<Column>),
    Failed(Error),
}

impl<S: Store> Keys<S> {
    /// Reads the record, the `expected` keys, and any others that the record names.
    pub async fn read(&self, mut expected: BTreeSet<Column>) -> Result<Observed, Error> {
        // The record sorts first. Writes depend on it being unchanged, which then covers the later reads too.
        expected.insert(Column::Hosts);
        let mut observed = self.read_columns(&expected).await?;
        let named = plan::record(&observed).unwrap_or_default().keys;
        let named: BTreeSet<_> = named.iter().filter_map(|text| Column::parse(text)).collect();
        observed.extend(self.read_columns(&(&named - &expected)).await?);
        // A key that the token may no longer read looks missing. Only deleting it shows that it is gone.
        for column in named {
            observed.entry(column).or_default();
        }
        Ok(observed)
    }

    async fn read_columns(&self, columns: &BTreeSet<Column>) -> Result<Observed, Error> {
        let keys: Vec<_> = columns.iter().map(|column| self.identity.key(column)).collect();
        let mut observed = Observed::new();
        for chunk in keys.chunks(MAX_TXN_OPS) {
            for (key, stored) in self.store.snapshot(chunk.to_vec()).await? {
                observed.extend(self.identity.prefix.parse_key(&key).map(|(column, _)| (column, stored)));
            }
        }
        Ok(observed)
    }

    /// Makes one write, and brings `observed` up to date with it.
    pub async fn write(
        &self,
        write: Write,
        session: &SessionId,
        observed: &mut Observed,
    ) -> Result<(), Setback> {
        let stored = |value, index| Stored { value, flags: FORMAT, session: Some(session.clone()), index };
        let changes = match write {
            Write::Transaction(changes) => changes,
            Write::Alone(column, value) => {
                return match self.store.acquire(&self.identity.key(&column), &value, FORMAT, session).await {
                    // Only the record's index is ever used.
                    Ok(true) => Ok(_ = observed.insert(column, stored(value, 0))),
                    Ok(false) => {
                        let what = format!("another session holds {}", self.identity.key(&column));
                        Err(Setback::Failed(Error::RolledBack(vec![OpError { op: 0, what }])))
                    }
                    Err(Error::Denied { .. }) if is_optional(&column) => Err(Setback::Denied(vec![column])),
                    Err(error) => Err(Setback::Failed(error)),
                };
            }
        };
        let record_key = self.identity.key(&Column::Hosts);
        let keys: Vec<_> = changes.iter().map(|change| self.identity.key(change.column())).collect();
        // Without this check, a write planned before Consul was rolled back would mix two states.
        let check =
            Op::Check { key: &record_key, index: observed.get(&Column::Hosts).map(|record| record.index) };
        let (mut ops, mut columns) = (vec![check], vec![&Column::Hosts]);
        for (change, key) in changes.iter().zip(&keys) {
            if matches!(change, Change::Delete(_) | Change::Put { evict: true, .. }) {
                ops.push(Op::Delete { key });
            }
            if let Change::Put { value, .. } = change {
                ops.push(Op::Lock { key, value, flags: FORMAT, session });
            }
            columns.resize(ops.len(), change.column());
        }
        let indexes = self.store.transact(&ops).await.map_err(|error| self.setback(error, &columns))?;
        for (change, key) in changes.into_iter().zip(&keys) {
            let index = indexes.iter().rfind(|(written, _)| written == key).map_or(0, |(_, index)| *index);
            match change {
                Change::Put { column, value, .. } => observed.insert(column, stored(value, index)),
                Change::Delete(column) => observed.remove(&column),
            };
        }
        Ok(())
    }

    /// Which of these keys the token still may not write. Consul checks rights before anything else, so a
    /// transaction that is bound to fail finds that out, at no Raft entry while any is denied.
    pub async fn still_denied(&self, denied: &BTreeSet<Column>) -> Result<BTreeSet<Column>, Error> {
        let record_key = self.identity.key(&Column::Hosts);
        let mut still = BTreeSet::new();
        for chunk in Vec::from_iter(denied).chunks(MAX_TXN_OPS - 1) {
            let keys: Vec<_> = chunk.iter().map(|column| self.identity.key(column)).collect();
            let mut ops: Vec<_> = keys.iter().map(|key| Op::Delete { key }).collect();
            ops.push(Op::Check { key: &record_key, index: Some(u64::MAX) });
            match self.store.transact(&ops).await {
                Err(Error::RolledBack(errors)) => still.extend(denied_columns(&errors, chunk)),
                other => drop(other?),
            }
        }
        Ok(still)
    }

    /// `columns` has the column of each operation.
    fn setback(&self, error: Error, columns: &[&Column]) -> Setback {
        let Error::RolledBack(errors) = &error else { return Setback::Failed(error) };
        let denied = denied_columns(errors, columns);
        match denied.iter().find(|column| !is_optional(column)) {
            Some(column) => {
                let what = format!("writing {}", self.identity.key(column));
                Setback::Failed(Error::Denied { what, text: "Permission denied".into() })
            }
            None if denied.is_empty() => Setback::Failed(error),
            None => Setback::Denied(denied),
        }
    }
}

fn denied_columns(errors: &[OpError], columns: &[&Column]) -> Vec<Column> {
    errors
        .iter()
        .filter(|error| error.is_denied())
        .filter_map(|error| columns.get(error.op).copied().cloned())
        .collect()
}

fn is_optional(column: &Column) -> bool {
    matches!(column, Column::Index(_) | Column::Data(_) | Column::Restricted(_))
}
