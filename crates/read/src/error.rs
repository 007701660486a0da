//! Why a query has no answer.

use std::time::Duration;

use consul_mine_target::Runaway;
use humantime::format_duration;

use crate::answer::{Failing, Found, Refill, Unjudged, some_of};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Consul(#[from] consul_mine_client::Error),
    #[error("Consul at {address} did not answer within {}", format_duration(*.limit))]
    Late { address: String, limit: Duration },
    /// The pattern runs away on so many texts that no host is to blame.
    #[error("bad target: {0}")]
    Runaway(#[from] Runaway),
    /// The first of the hosts that cannot be judged.
    #[error("{0}")]
    Unjudged(Unjudged),
    #[error("{0}")]
    Refilling(Refill),
    /// The query is strict.
    #[error("the answer would be stale or short: {}", some_of(.0))]
    Failing(Vec<Failing>),
    /// The cause is `Consul` or `Late`.
    #[error("cannot read the datacenter {name}: {cause}")]
    Datacenter { name: String, cause: Box<Error> },
}

impl Found {
    /// This answer, unless it is one that nobody should act on.
    pub fn checked(self) -> Result<Self, Error> {
        match self {
            Self { refill: Some(refill), .. } => Err(Error::Refilling(refill)),
            Self { mut unjudged, .. } if !unjudged.is_empty() => {
                Err(Error::Unjudged(unjudged.swap_remove(0)))
            }
            Self { failing, .. } if !failing.is_empty() => Err(Error::Failing(failing)),
            found => Ok(found),
        }
    }
}

impl Error {
    /// The error without the datacenter in which it was met.
    fn cause(&self) -> &Self {
        match self {
            Self::Datacenter { cause, .. } => cause,
            other => other,
        }
    }

    /// Whether Consul could not answer, so that the same query may succeed later.
    pub fn is_outage(&self) -> bool {
        match self.cause() {
            Self::Consul(consul_mine_client::Error::Denied { .. }) => false,
            Self::Consul(_) | Self::Late { .. } | Self::Refilling(_) => true,
            _ => false,
        }
    }
}
