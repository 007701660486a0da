//! Answers a [`Query`] from a [`Mine`] in Consul, with what it [`Found`] or an [`Error`].
//!
//! It knows nothing of flags, output forms or exit codes.

mod batch;
mod candidates;
mod datacenters;
mod dependencies;
mod error;
mod fetch;
mod found;
mod functions;
mod grains;
mod host;
mod json;
mod live;
mod mine;
mod pick;
mod plan;
mod query;
mod reader;
mod records;
mod remembered;
mod row;
mod rows;
mod scope;
mod sorted_ids;
mod source;
mod span;
mod stale;
mod strict;
mod tally;
#[cfg(test)]
mod tests;
mod warning;
mod withheld;

pub use datacenters::{Datacenters, merge as merge_datacenters};
pub use dependencies::Dependencies;
pub use error::Error;
pub use found::Found;
pub use host::{Details, Host, Session};
pub use json::Json;
pub use mine::Mine;
pub use query::{KeepGrains, Query, States, Want};
pub use reader::read as read_from;
pub use records::LiveRecord;
pub use source::Source;
pub use strict::Failing;
pub use warning::Warning;
pub use withheld::deciding_path;
