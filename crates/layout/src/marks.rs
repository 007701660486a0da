//! What others note about a host. Its own token may not write these.

use serde::{Deserialize, Serialize};

/// The value of `down/<id>`: when a keeper first saw the host down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// The sighting is void once the manifest has another index, since the host has then been back.
    pub manifest_index: u64,
    /// Seconds since 1970.
    pub since: u64,
}

/// The value of `evicted/<id>`. The key alone evicts, whatever it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    /// Seconds since 1970.
    pub since: Option<u64>,
}
