//! What can go wrong, told apart by what a caller does about it.

use std::time::Duration;

use serde::Deserialize;

pub(crate) const CONNECTION_CUT: &str = "Consul closes connections past its limit for one address \
    (http_max_conns_per_client, 200 by default)";
/// Stands in for the empty body that Consul sends with it.
pub(crate) const RPC_RATE_LIMIT: &str = "rate limit exceeded (the Consul agent's limits.rpc_rate)";
pub(crate) const TLS_FAILED: &str = "TLS failed";
pub(crate) const NO_TOKEN: &str = "no token is set";
/// What Consul says of a datacenter that it does not know, or whose servers it cannot reach.
const NO_WAY_TO_DATACENTER: [&str; 2] =
    ["No path to datacenter", "Remote DC has no server currently reachable"];

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// No whole reply came. A write may or may not have been applied.
    #[error("cannot reach Consul at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    /// No leader, or a rate limit. A write may or may not have been applied.
    #[error("Consul cannot answer now (HTTP {status}): {text}")]
    Unavailable { status: u16, text: String },
    #[error("Consul denied {}{what}: {text}", if .text.starts_with(NO_TOKEN) { "" } else { "the token for " })]
    Denied { what: String, text: String },
    #[error("Consul refused the request as too large: {0}")]
    TooLarge(String),
    /// A transaction was rolled back.
    #[error("Consul refused a transaction: {}", .0.first().map_or("", |error| &error.what))]
    RolledBack(Vec<OpError>),
    #[error("the Consul server last heard from a leader {:.1?} ago, and {limit:?} is the limit", .age)]
    TooStale { age: Duration, limit: Duration },
    #[error("the server at {address} does not answer as Consul does: {cause}")]
    NotConsul { address: String, cause: String },
    #[error("the server does not answer as Consul does: the value of {key:?} is not in base64")]
    NotBase64 { key: String },
}

/// Why one operation of a transaction failed. Only the text tells the causes apart.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct OpError {
    #[serde(rename = "OpIndex")]
    pub op: usize,
    #[serde(rename = "What")]
    pub what: String,
}

impl OpError {
    pub fn is_denied(&self) -> bool {
        self.what.starts_with("Permission denied")
    }

    pub(crate) fn is_missing_key(&self) -> bool {
        self.what.ends_with("doesn't exist")
    }
}

impl Error {
    /// Whether a write that failed like this may have been applied, or may still be.
    pub fn leaves_doubt(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Unavailable { .. } | Self::NotConsul { .. })
    }

    /// Whether the cause is likely to pass within seconds, as an election does.
    pub fn is_passing(&self) -> bool {
        self.is_connection_cut()
            || (matches!(self, Self::Unavailable { .. }) && !self.is_datacenter_unreachable())
    }

    /// Whether Consul turned the connection away, as it does when one address has too many.
    pub fn is_connection_cut(&self) -> bool {
        match self {
            Self::Unreachable { cause, .. } => cause.ends_with(CONNECTION_CUT),
            Self::Unavailable { status: 429, text } => text.contains("concurrent connections"),
            _ => false,
        }
    }

    /// Whether Consul turned the request away because too many came.
    pub fn is_rate_limited(&self) -> bool {
        matches!(self, Self::Unavailable { text, .. } if text.contains("rate limit exceeded"))
    }

    /// Whether the handshake failed. The error then says what to mend.
    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Unreachable { cause, .. } if cause.starts_with(TLS_FAILED))
    }

    /// Whether a policy or a token was made or deleted since it was last listed.
    pub fn is_acl_conflict(&self) -> bool {
        let signs = [
            "already exists",
            "ACL not found",
            "No such ACL policy",
            "No such policy",
            "Cannot find",
            "cannot find",
            "does not exist",
        ];
        matches!(self, Self::Unavailable { text, .. } | Self::Denied { text, .. } | Self::NotConsul { cause: text, .. } if signs.iter().any(|sign| text.contains(sign)))
    }

    /// Whether the request was for another datacenter, to which there is no way.
    pub fn is_datacenter_unreachable(&self) -> bool {
        matches!(self, Self::Unavailable { text, .. } if NO_WAY_TO_DATACENTER.iter().any(|own| text.contains(own)))
    }

    /// Whether Consul does not know the token at all. A server that is catching up says so of a good one.
    pub fn is_unknown_token(&self) -> bool {
        matches!(self, Self::Denied { text, .. } if text.contains("ACL not found"))
    }

    /// Whether a session was refused because its node is not in the catalog.
    pub fn is_node_missing(&self) -> bool {
        matches!(self, Self::Unavailable { text, .. } if text.contains("Missing node registration"))
    }

    /// Whether a write failed because its session is gone.
    pub fn is_session_gone(&self) -> bool {
        match self {
            Self::RolledBack(errors) => errors.iter().any(|error| error.what.contains("invalid session")),
            Self::Unavailable { text, .. } => text.contains("invalid session"),
            _ => false,
        }
    }
}
