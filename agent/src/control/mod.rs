//! The control socket. A client sends one JSON request and closes its half; the agent sends one reply.

mod client;
mod request;
mod server;
mod socket;
mod status;

pub use client::{ask, import};
use consul_mine_cli::Failure;
pub use request::{Request, parse_reason, read_import};
use serde::{Deserialize, Serialize};
pub use server::{Asked, Server};
pub use status::{FunctionStatus, ReadyStatus, RunStatus, State, Status, StatusForm, lack_of_copies};

#[derive(Serialize, Deserialize)]
struct Message<R> {
    request: R,
    timeout_ms: u64,
}

pub type Reply = Result<Status, Failure>;
