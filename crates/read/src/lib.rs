//! Answers a [`Query`] from a [`Mine`] in Consul, with what it [`Found`] or an [`Error`].
//!
//! It knows nothing of flags, output forms or exit codes.

mod datacenters;
mod error;
mod follow;
mod found;
mod grains;
mod host;
mod mine;
mod plan;
mod query;
mod reader;
mod records;
mod rows;
mod scope;
mod source;
mod span;
#[cfg(test)]
mod tests;
mod warning;

pub use datacenters::Datacenters;
pub use error::Error;
pub use follow::*;
pub use found::{Dependencies, Failing, Found};
pub use host::{Details, Host, Json, Session};
pub use mine::Mine;
pub use query::{KeepGrains, Query, States, Want};
pub use records::LiveRecord;
pub use warning::Warning;
