//! A thin Consul client: KV, transactions and sessions. It knows nothing of mines.
//!
//! Every request has a deadline, follows no redirect, and keeps the token out of URLs and errors.

mod client;
mod error;
mod read;
mod results;
mod retry;
mod session;
mod settings;
mod status;
mod tls;
mod token;
mod write;

pub use client::Client;
pub use error::{Error, OpError, SetupError};
pub use read::{Change, Entry, Read};
pub use retry::Backoff;
pub use session::{SessionId, SessionSpec};
pub use settings::Settings;
pub use token::Secret;
pub use write::{MAX_TXN_BYTES, Op};

/// The operations that one transaction may hold, on every version of Consul.
pub const MAX_TXN_OPS: usize = 64;
