//! The keys that consul-mine keeps in Consul, and its grain index. Free of I/O.
//!
//! `docs/keys.md` describes the format. Whatever this crate says about stored bytes is frozen with
//! [`FORMAT`], since old and new agents and readers share one Consul.

pub mod escape;
pub mod index;
mod keys;
mod names;
mod record;

pub use keys::{Column, Prefix};
pub use names::{FunctionName, HostId, NameError};
pub use record::{FunctionHealth, HostRecord};

/// The version of the format. Every key carries it in its `Flags`.
pub const FORMAT: u64 = 1;

/// Consul's default limit on one value.
pub const MAX_VALUE_BYTES: usize = 512 * 1024;

/// The names of the grains that agents keep out of Consul by default.
pub const SECRET_GRAINS: [&str; 4] = ["*password*", "*passwd*", "*secret*", "*token*"];
