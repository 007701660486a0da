//! The names of hosts' sessions, and of the catalog nodes that they belong to.
//!
//! Consul ends the sessions of a node whose agent leaves. No agent owns these nodes.

use crate::escape::escape;
use crate::{Column, HostId, Lasting, Prefix};

/// The node for hosts that share a token, or need none.
pub const SHARED_NODE: &str = "consul-mine";
/// What the name of every [`own_node`] starts with.
pub const OWN_NODE_START: &str = "consul-mine.";

/// The node for a host with a token of its own. Hosts that share a node can end each other's sessions.
pub fn own_node(id: &HostId) -> String {
    format!("{OWN_NODE_START}{}", escape(id.as_str()))
}

impl Prefix {
    /// The name of the session that holds a host's live keys. A host can lock its keys with any session whose
    /// id it knows, so only this name shows that a session is the host's.
    pub fn session_name(&self, id: &HostId) -> String {
        format!("consul-mine {}", self.key(&Column::Hosts, id))
    }

    /// The name of the session that holds the copies of a host that is remembered for two days.
    pub fn copies_session_name(&self, id: &HostId) -> String {
        format!("consul-mine {}", self.lasting_key(&Lasting::Manifest, id))
    }
}
