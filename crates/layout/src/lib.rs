//! The keys that consul-mine keeps in Consul, and its grain index. Free of I/O.
//!
//! `docs/internals.md` lists the folders. Whatever this crate says about stored bytes is frozen with
//! [`FORMAT`], since old and new agents and readers share one Consul.

pub mod escape;
pub mod index;
mod keys;
mod lasting;
mod manifest;
mod marks;
mod names;
pub mod policy;
mod presence;
mod record;
pub mod refill;
mod secret;
mod sessions;

pub use keys::{Column, Folder, Prefix};
pub use lasting::{Lasting, LastingFolder};
pub use manifest::{Manifest, Remember};
pub use marks::{DownNote, Eviction};
pub use names::{FunctionName, HostId, NameError};
pub use presence::{Presence, State};
pub use record::{FunctionHealth, HostRecord, NoLongerPublished, Out, OutState, Partial};
pub use secret::SecretNames;
pub use sessions::{OWN_NODE_START, SHARED_NODE, own_node};

/// The version of the format. Every key carries it in its `Flags`.
pub const FORMAT: u64 = 1;

/// What an agent publishes until it is told otherwise, and so what every host's policy covers.
pub const DEFAULT_FUNCTIONS: [&str; 2] = ["test.ping", "network.ip_addrs"];

/// Consul's default limit on one value.
pub const MAX_VALUE_BYTES: usize = 512 * 1024;
