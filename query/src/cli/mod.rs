//! From flags and the config to a checked request, and from the reader's errors to failures.

mod config;
mod context;
mod flags;
mod messages;
mod request;
mod target;

pub use context::Context;
pub use flags::{Common, Demands, Export, Get, IncludeDown};
pub use messages::{read_failure, tell, warn, warn_all};
pub use request::Request;
pub use target::{OptionalTarget, TargetArgs, TypeWord};
