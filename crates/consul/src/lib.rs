//! A thin Consul client: KV, transactions, sessions and ACLs. It knows nothing of mines.
//!
//! Every request has a deadline, follows no redirect, and keeps the token out of URLs and errors.

mod acl;
mod client;
mod error;
mod health;
mod kv;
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

pub use acl::{NewToken, Policy, TokenInfo};
pub use client::Client;
pub use error::{Error, OpError, SetupError};
pub use health::Health;
pub use kv::{Kv, Stored};
pub use read::{Entry, Read};
pub use retry::Backoff;
pub use session::{SessionId, SessionInfo, SessionSpec};
pub use settings::Settings;
pub use token::Secret;
pub use wait::Listing;
pub use write::{MAX_TXN_BYTES, Op};

/// The operations that one transaction may hold, on every version of Consul.
pub const MAX_TXN_OPS: usize = 64;
