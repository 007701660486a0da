//! Why a query has no answer.

use std::time::Duration;

use consul_mine_layout::HostId;
use consul_mine_target::Runaway;
use humantime::format_duration;

use crate::Failing;
use crate::warning::some_of;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Consul(#[from] consul_mine_client::Error),
    #[error("Consul at {address} did not answer within {}", format_duration(*.limit))]
    Late { address: String, limit: Duration },
    #[error(transparent)]
    Runaway(#[from] Runaway),
    /// The target turns on a grain that a host keeps out of Consul.
    #[error("this target needs the Salt master: {id} keeps its grain `{path}` out of Consul as a secret")]
    Withheld { id: HostId, path: String },
    /// The query is strict.
    #[error("the answer would be stale or short: {}", some_of(.0))]
    Failing(Vec<Failing>),
    #[error("the id {id} is in two datacenters, {} and {}", .datacenters[0], .datacenters[1])]
    Conflict { id: HostId, datacenters: [String; 2] },
    /// The cause is `Consul` or `Late`.
    #[error("cannot read the datacenter {name}: {cause}")]
    Datacenter { name: String, cause: Box<Error> },
}

impl Error {
    /// The error without the datacenter in which it was met.
    pub fn cause(&self) -> &Self {
        match self {
            Self::Datacenter { cause, .. } => cause,
            other => other,
        }
    }

    /// Whether Consul could not answer, so that the same query may succeed later.
    pub fn is_outage(&self) -> bool {
        match self.cause() {
            Self::Consul(consul_mine_client::Error::Denied { .. }) => false,
            Self::Consul(_) | Self::Late { .. } => true,
            _ => false,
        }
    }
}
