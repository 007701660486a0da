//! Asking the running agent.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use consul_mine_cli::{Failure, Kind};

use super::{Message, Reply, Request, SOCKET, with_socket_path};

/// The agent answers when the timeout is up, with the reason. This is for its answer to arrive.
const MARGIN: Duration = Duration::from_secs(2);

pub fn ask(state_dir: &Path, request: Request, timeout: Duration) -> Reply {
    let message = Message { request, timeout_ms: timeout.as_millis() as u64 };
    exchange(state_dir, &message, timeout + MARGIN).unwrap_or_else(|error| {
        let socket = state_dir.join(SOCKET);
        let problem = match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                "no agent is running there; start it, or check --state-dir".into()
            }
            ErrorKind::PermissionDenied => {
                "permission denied; only the agent's own user may talk to it".into()
            }
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "it did not answer in time".into(),
            ErrorKind::UnexpectedEof => "it stopped before it answered".into(),
            _ => error.to_string(),
        };
        Err(Failure::new(
            Kind::Unavailable,
            format!("cannot talk to the agent at {}: {problem}", socket.display()),
        ))
    })
}

fn exchange(state_dir: &Path, message: &Message, timeout: Duration) -> io::Result<Reply> {
    let mut stream = with_socket_path(state_dir, UnixStream::connect)?;
    stream.set_write_timeout(Some(timeout))?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(&serde_json::to_vec(message)?)?;
    stream.shutdown(Shutdown::Write)?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    Ok(serde_json::from_slice(&reply)?)
}
