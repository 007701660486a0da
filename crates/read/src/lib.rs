//! Answers a [`Query`] from a [`Mine`] in Consul, with what it [`Found`] or an [`Error`].
//!
//! It knows nothing of flags, output forms or exit codes. Each folder uses only those below it:
//!
//! | folder | job |
//! |---|---|
//! | `fetch` | Makes the reads. |
//! | `answer` | Sorts the keys that they bring into rows, and the rows into hosts. No I/O. |
//! | `plan` | Decides which reads answer a target. No I/O. |

mod answer;
mod datacenters;
mod error;
mod fetch;
mod mine;
mod plan;
mod query;
#[cfg(test)]
mod tests;

pub use answer::{
    Away, Dependencies, Details, Failing, Found, Host, Json, Refill, Session, Unjudged, Warning, Why, some_of,
};
pub use datacenters::{Datacenters, merge as merge_datacenters};
pub use error::Error;
pub use fetch::read_from;
pub use mine::{LiveRecord, Mine};
pub use plan::span::{common_prefix, common_prefix_of};
pub use query::{KeepGrains, Query, States, Want};
