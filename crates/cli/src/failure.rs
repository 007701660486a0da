//! Why a command failed.

use std::fmt::{self, Display};

use consul_mine_client::{Error, SetupError};
use serde::{Deserialize, Serialize};

use crate::exit::Exit;

/// What a caller can tell failures apart by. They sort by their exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The command ran, and its answer is no: a host does not match, or something is unhealthy.
    No,
    /// Fewer hosts than were asked for.
    TooFew,
    /// A function fails, or has yet to run, where a strict answer needs it.
    Failing,
    /// Two datacenters have a host of the same id.
    Conflict,
    /// Bad usage, target or config.
    Usage,
    /// The target is sound, and only the Salt master can answer it.
    NeedsMaster,
    /// Consul, or the agent, cannot be reached.
    Unavailable,
    /// Consul denied the token.
    Denied,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Stated")]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: Kind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(Kind::Usage, message)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

/// A failure as the agent states it, on its socket and in `status --out json`.
#[derive(Serialize)]
struct Stated {
    exit: Exit,
    kind: Kind,
    message: String,
}

impl From<Failure> for Stated {
    fn from(Failure { kind, message }: Failure) -> Self {
        Self { exit: kind.into(), kind, message }
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        Self::usage(error)
    }
}

impl From<consul_mine_target::Error> for Failure {
    fn from(error: consul_mine_target::Error) -> Self {
        Self::new(if error.needs_master() { Kind::NeedsMaster } else { Kind::Usage }, error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (kind, advice) = match &error {
            Error::Denied { .. } => {
                (Kind::Denied, "Give it a token with the rules that `consul-mine-agent policy` prints")
            }
            _ if error.is_tls() => return Self::new(Kind::Unavailable, error),
            _ if error.is_rate_limited() => {
                (Kind::Unavailable, "Raise that limit, or allow a longer --timeout")
            }
            _ if error.is_connection_cut() => {
                (Kind::Unavailable, "Run fewer readers at once from this address, or raise that limit")
            }
            _ if error.is_datacenter_unreachable() => (
                Kind::Unavailable,
                "Check the name with `consul catalog datacenters`, and that its servers run",
            ),
            Error::Unreachable { .. } | Error::NotConsul { .. } | Error::NotBase64 { .. } => {
                (Kind::Unavailable, "Check that Consul runs there, and CONSUL_HTTP_ADDR or --consul-addr")
            }
            _ if error.is_node_missing() => (
                Kind::Unavailable,
                "The session's node is not in Consul's catalog. Check that this host's Consul client has \
                 joined and may register its node, or that session_node names a node that exists",
            ),
            _ => (Kind::Unavailable, "Check the servers with `consul operator raft list-peers`"),
        };
        Self::new(kind, format!("{error}. {advice}"))
    }
}
