//! Whose keys these are.

use std::time::Duration;

use consul_mine_client::SessionSpec;
use consul_mine_layout::{Column, HostId, Prefix};

/// A host, and the session to hold its keys with.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub prefix: Prefix,
    pub id: HostId,
    pub ttl: Duration,
    pub node: Option<String>,
    /// The machine id. Copies that another machine left under this host's id are not kept.
    pub machine: String,
}

impl Identity {
    /// The name holds the prefix and the id, so a session is never adopted for other keys than it holds.
    pub(crate) fn session_spec(&self) -> SessionSpec {
        let name = format!("consul-mine {}", self.prefix.key(&Column::Hosts, &self.id));
        SessionSpec { name, ttl_ms: self.ttl.as_millis() as u64, node: self.node.clone() }
    }
}
