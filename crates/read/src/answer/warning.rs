//! What a caller should know about an answer.

use std::fmt::{self, Display};
use std::time::Duration;

use consul_mine_layout::{FORMAT, HostId};

use super::unjudged::{Unjudged, how_to_publish};

/// How many items of a list a message names.
const EXAMPLES: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    /// A partial answer was allowed, and this datacenter could not be read.
    DatacenterLeftOut {
        name: String,
        cause: String,
    },
    Stale {
        age: Duration,
    },
    /// The target lists these ids, and the answer has no such hosts.
    NotThere {
        ids: Vec<HostId>,
    },
    /// A grain that was asked for by name is missing or partial, since some host withholds this path.
    Withheld {
        path: String,
    },
    /// The host's agent stopped in the middle of a change that takes several transactions.
    CutShort {
        id: HostId,
    },
    LeftOut(Unjudged),
    Unreadable {
        /// `None` for a key that names no host.
        id: Option<HostId>,
        key: String,
        why: String,
    },
    NewerFormat {
        id: HostId,
        format: u64,
    },
}

impl Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DatacenterLeftOut { name, cause } => {
                write!(f, "the datacenter {name} was left out: {cause}")
            }
            Self::Stale { age } => {
                write!(f, "this answer is stale: the Consul server last heard from a leader {age:.1?} ago")
            }
            Self::NotThere { ids } => {
                write!(
                    f,
                    "{} listed host(s) are not there, or have no such value: {}",
                    ids.len(),
                    some_of(ids)
                )
            }
            Self::Withheld { path } => {
                write!(f, "some hosts keep their grain `{path}` out of Consul. {}", how_to_publish(path))
            }
            Self::CutShort { id } => {
                write!(f, "{id} was left out: its agent stopped in the middle of a change")
            }
            Self::LeftOut(unjudged) => write!(f, "{unjudged}. It was left out"),
            Self::Unreadable { key, why, .. } => write!(f, "{key} was left out: {why}"),
            Self::NewerFormat { id, format } => write!(
                f,
                "{id} publishes format {format}, newer than this program's {FORMAT}, so only its public keys \
                 were trusted; upgrade consul-mine"
            ),
        }
    }
}

/// The first few of a list that may be as long as the fleet.
pub fn some_of(items: &[impl Display]) -> String {
    let shown: Vec<_> = items.iter().take(EXAMPLES).map(ToString::to_string).collect();
    match items.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{}, and {more} more", shown.join(", ")),
    }
}
