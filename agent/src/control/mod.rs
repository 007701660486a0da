//! The control socket. A client sends one JSON request and closes its half; the agent sends one reply.

mod client;
mod request;
mod server;
mod status;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

pub use client::ask;
use consul_mine_cli::Failure;
pub use request::Request;
use serde::{Deserialize, Serialize};
pub use server::{Asked, Server};
pub use status::{FunctionStatus, Status, StatusForm};

const SOCKET: &str = "agent.sock";

#[derive(Serialize, Deserialize)]
struct Message {
    request: Request,
    timeout_ms: u64,
}

pub type Reply = Result<Status, Failure>;

/// Calls `open` with a name for the socket that fits the 108 bytes of a socket address.
fn with_socket_path<T>(state_dir: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let path = state_dir.join(SOCKET);
    if path.as_os_str().len() < 100 {
        return open(path);
    }
    let folder = File::open(state_dir)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into())
}
