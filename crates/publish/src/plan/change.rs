//! What a plan is made of.

use consul_mine_client::{SessionId, Stored};
use consul_mine_layout::FORMAT;

use crate::Bytes;
use crate::key::{Key, Observed};

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Changes that apply together, and only if the record is as last seen.
    Transaction(Vec<Change>),
    /// A value too large for a transaction.
    Alone(Put),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Fails the transaction unless the key is as last seen.
    Check(Key),
    Put(Put),
    Delete(Key),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Put {
    pub key: Key,
    pub value: Bytes,
    /// `None` for a key that is to stay until it is deleted.
    pub session: Option<SessionId>,
    /// The wrong session holds the key, and no write but a deletion takes it away.
    pub deletes_first: bool,
}

impl Write {
    /// The key of a write that Consul cannot make depend on anything, so that no fence stops it.
    pub fn unchecked_key(&self, observed: &Observed) -> Option<Key> {
        let Self::Alone(put) = self else { return None };
        put.locks_with(observed).map(|_| put.key.clone())
    }
}

impl Put {
    pub fn new(key: &Key, value: Bytes, session: Option<&SessionId>, observed: &Observed) -> Self {
        let holder = observed.get(key).and_then(|stored| stored.session.as_ref());
        let deletes_first = holder.is_some() && holder != session;
        Self { key: key.clone(), value, session: session.cloned(), deletes_first }
    }

    /// The session that is to hold the key, and does not yet.
    pub fn locks_with(&self, observed: &Observed) -> Option<&SessionId> {
        let holder = observed.get(&self.key).and_then(|stored| stored.session.as_ref());
        self.session.as_ref().filter(|session| Some(*session) != holder)
    }

    /// Whether the key is like this already.
    pub fn is_done(&self, observed: &Observed) -> bool {
        observed.get(&self.key).is_some_and(|stored| {
            stored.flags == FORMAT && stored.session == self.session && stored.value == self.value
        })
    }
}

impl Change {
    pub fn key(&self) -> &Key {
        match self {
            Self::Check(key) | Self::Put(Put { key, .. }) | Self::Delete(key) => key,
        }
    }

    pub fn is_put(&self) -> bool {
        matches!(self, Self::Put(_))
    }

    /// Notes that the change was made, at this index.
    pub fn apply(self, observed: &mut Observed, index: u64) {
        match self {
            Self::Check(_) => {}
            Self::Put(Put { key, value, session, .. }) => {
                observed.insert(key, Stored { value, flags: FORMAT, session, index });
            }
            Self::Delete(key) => {
                observed.remove(&key);
            }
        }
    }
}
