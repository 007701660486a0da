//! Reads one host's keys, and carries out the writes of a plan.

mod read;
mod write;

pub use write::WriteError;

use crate::Identity;
use crate::key::Key;

pub struct Keys<S> {
    pub store: S,
    pub identity: Identity,
}

impl<S> Keys<S> {
    fn path(&self, key: &Key) -> String {
        key.path(&self.identity)
    }
}
