//! What others note about a host. Its own token may not write these.

use serde::{Deserialize, Serialize};

/// The value of `down/<id>`: when a keeper first saw the host down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DownNote {
    /// The note is void once the manifest has another index, since the host has then been back.
    pub manifest_index: u64,
    /// Seconds since 1970.
    pub since: u64,
    /// For how many seconds keepers had watched it stay away when this was written. No wrong date changes that.
    #[serde(default)]
    pub watched: u64,
    /// When the keeper that wrote this expects to forget the host, in seconds since 1970. Only `doctor` and the
    /// metrics go by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<u64>,
    /// The host is due, and an outage or an error keeps the keeper from forgetting it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stuck: bool,
}

/// The value of `evicted/<id>`. The key alone evicts, whatever it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    /// Seconds since 1970.
    pub since: Option<u64>,
}
