//! Whose keys these are.

use std::time::Duration;

use consul_mine_layout::{HostId, Prefix};

/// A host, and the session to hold its keys with.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub prefix: Prefix,
    pub id: HostId,
    pub ttl: Duration,
    /// The catalog node for its sessions. By default, the best one that the token may use.
    pub node: Option<String>,
    /// The machine id. Copies that another machine left under this host's id are not kept.
    pub machine: String,
}
