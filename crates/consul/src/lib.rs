//! A thin Consul client: KV, transactions and sessions. It knows nothing of mines.
//!
//! Every request has a deadline, follows no redirect, and keeps the token out of URLs and errors.

mod acl;
mod client;
mod error;
mod health;
mod read;
mod results;
mod retry;
mod session;
mod settings;
mod status;
mod tls;
mod token;
mod wait;
mod wire;
mod write;

#[allow(unused_imports)]
pub use acl::*;
pub use client::*;
pub use error::*;
pub use health::Health;
pub use read::*;
pub use retry::Backoff;
pub use session::*;
pub use settings::Settings;
pub use token::Secret;
#[allow(unused_imports)]
pub use wait::*;
pub use write::*;

/// The operations that one transaction may hold, on every version of Consul.
pub const MAX_TXN_OPS: usize = 64;
