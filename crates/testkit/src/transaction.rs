//! How Consul applies a transaction.

use std::collections::BTreeMap;

use consul_mine_client::{Error, MAX_TXN_BYTES, MAX_TXN_OPS, Op, OpError, Stored};

use crate::World;

/// An [`Op`] that can arrive after its sender has given up.
pub(crate) struct OwnedOp {
    key: String,
    verb: Verb,
}

enum Verb {
    /// A lock if it has a session.
    Put(Stored),
    Delete,
    DeleteTree,
    Check(Option<u64>),
}

/// What each key that a transaction has changed held before it.
type Undo = BTreeMap<String, Option<Stored>>;

impl From<&Op<'_>> for OwnedOp {
    fn from(op: &Op) -> Self {
        let stored = |value: &[u8], flags, session| Stored { value: value.into(), flags, session, index: 0 };
        let (key, verb) = match *op {
            Op::Lock { key, value, flags, session } => {
                (key, Verb::Put(stored(value, flags, Some(session.clone()))))
            }
            Op::Set { key, value, flags } => (key, Verb::Put(stored(value, flags, None))),
            Op::Delete { key } => (key, Verb::Delete),
            Op::DeleteTree { prefix } => (prefix, Verb::DeleteTree),
            Op::Check { key, index } => (key, Verb::Check(index)),
        };
        Self { key: key.into(), verb }
    }
}

/// Fails where Consul would refuse the transaction as too large.
pub(crate) fn check_size(ops: &[OwnedOp]) -> Result<(), Error> {
    let size = |op: &OwnedOp| match &op.verb {
        Verb::Put(stored) => Op::wire_bytes(op.key.len(), stored.value.len()),
        _ => Op::wire_bytes(op.key.len(), 0),
    };
    let bytes: usize = ops.iter().map(size).sum();
    if ops.len() > MAX_TXN_OPS || bytes > MAX_TXN_BYTES {
        return Err(Error::TooLarge(format!("{} operations of {bytes} bytes", ops.len())));
    }
    Ok(())
}

impl World {
    /// Returns each key that was written, with its index.
    pub(crate) fn apply(&mut self, ops: Vec<OwnedOp>) -> Result<Vec<(String, u64)>, Error> {
        let denied = ops
            .iter()
            .enumerate()
            .filter(|(_, op)| !self.may_touch(&op.key) || self.read_only.contains(&op.key));
        let denied: Vec<_> = denied.map(|(op, _)| OpError { op, what: "Permission denied".into() }).collect();
        if !denied.is_empty() {
            return Err(Error::RolledBack(denied));
        }
        let is_write = ops.iter().any(|op| !matches!(op.verb, Verb::Check(_)));
        if is_write {
            self.writes += 1;
            self.index += 1;
        }
        let (mut undo, mut written, mut errors) = (Undo::new(), Vec::new(), Vec::new());
        for (at, op) in ops.into_iter().enumerate() {
            match self.apply_one(op, &mut undo) {
                Ok(put) => written.extend(put),
                Err(what) => errors.push(OpError { op: at, what: what.into() }),
            }
        }
        if !errors.is_empty() {
            for (key, old) in undo {
                self.swap(key, old, &mut Undo::new());
            }
            return Err(Error::RolledBack(errors));
        }
        for (key, old) in undo {
            if old.is_some() && !self.data.keys.contains_key(&key) {
                self.data.deleted.insert(key, self.index);
            }
        }
        if is_write {
            self.changed();
        }
        Ok(written)
    }

    fn apply_one(&mut self, op: OwnedOp, undo: &mut Undo) -> Result<Option<(String, u64)>, &'static str> {
        let OwnedOp { key, verb } = op;
        let old = self.data.keys.get(&key);
        let holder = old.and_then(|old| old.session.as_ref());
        let new = match verb {
            Verb::Check(index) if old.map(|old| old.index) != index => return Err("failed index check"),
            Verb::Check(_) => return Ok(None),
            Verb::Delete => {
                self.swap(key, None, undo);
                return Ok(None);
            }
            Verb::DeleteTree => {
                let below = self.data.keys.range(key.clone()..).take_while(|(own, _)| own.starts_with(&key));
                for key in below.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                    self.swap(key, None, undo);
                }
                return Ok(None);
            }
            Verb::Put(new) => match &new.session {
                None => Stored { session: holder.cloned(), ..new },
                Some(session) if !self.data.sessions.contains_key(session) => return Err("invalid session"),
                Some(session) if holder.is_some_and(|holder| holder != session) => {
                    return Err("lock is already held");
                }
                Some(_) => new,
            },
        };
        let unchanged = old.filter(|old| Stored { index: 0, ..(*old).clone() } == new);
        let index = unchanged.map_or(self.index, |old| old.index);
        self.swap(key.clone(), Some(Stored { index, ..new }), undo);
        Ok(Some((key, index)))
    }

    fn swap(&mut self, key: String, new: Option<Stored>, undo: &mut Undo) {
        let old = match new {
            Some(new) => self.data.keys.insert(key.clone(), new),
            None => self.data.keys.remove(&key),
        };
        undo.entry(key).or_insert(old);
    }
}
