//! What a plan is made of.

use consul_mine_client::SessionId;
use consul_mine_layout::FORMAT;

use crate::key::{Key, Observed};
use crate::{Bytes, Stored};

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
    /// `None` for a key that is to outlive the session.
    pub session: Option<SessionId>,
    /// The wrong session holds the key, and no write but a deletion takes it away.
    pub deletes_first: bool,
}

impl Put {
    pub fn new(key: &Key, value: Bytes, session: Option<&SessionId>, observed: &Observed) -> Self {
        let holder = observed.get(key).and_then(|stored| stored.session.as_ref());
        let deletes_first = holder.is_some() && holder != session;
        Self { key: key.clone(), value, session: session.cloned(), deletes_first }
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
