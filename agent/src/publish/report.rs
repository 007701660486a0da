//! What the publisher has achieved, and what stands in its way.

use std::collections::BTreeSet;

use consul_mine_client::Error;
use consul_mine_layout::Column;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub standing: Standing,
    /// The latest revision that Consul was seen to hold, but for the `denied` keys.
    pub confirmed: Option<u64>,
    /// Keys that the token may not write. The rest are published without them.
    pub denied: BTreeSet<Column>,
    /// Why the last try to create or renew the session failed, if it did.
    pub lease_error: Option<Error>,
    /// Why the last try to read or write the keys failed, if it did.
    pub keys_error: Option<Error>,
    pub sessions_lost: u64,
    /// How often keys were found changed by someone else.
    pub repairs: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Unpublished,
    Published,
    /// Another session holds this id's keys.
    Duplicate,
}

impl Report {
    pub fn error(&self) -> Option<&Error> {
        self.lease_error.as_ref().or(self.keys_error.as_ref())
    }

    pub(super) fn unpublish(&mut self) {
        (self.standing, self.confirmed) = (Standing::Unpublished, None);
    }
}
