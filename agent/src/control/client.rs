//! Asking the running agent.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::path::Path;
use std::time::Duration;

use consul_mine_cli::{Failure, Kind};

use super::{Message, Reply, Request, socket};
use crate::host::{Report, minion};
use crate::state;

/// The agent answers when the timeout is up, with the reason. This is for its answer to arrive.
const MARGIN: Duration = Duration::from_secs(2);

/// A complete report that finds no agent is left for the next one.
pub fn ask(state_dir: &Path, request: Request, timeout: Duration) -> Reply {
    exchange(state_dir, &request, timeout).unwrap_or_else(|error| {
        let mut failure = unreachable(state_dir, &error);
        if let Request::Import(report) = request
            && report.defines_functions()
            && is_absence(&error)
        {
            failure.message += &match leave(state_dir, *report) {
                Ok(()) => ". The report waits there for the next agent".to_owned(),
                Err(error) => format!(". The report cannot be left for the next agent: {error}"),
            };
        }
        Err(failure)
    })
}

/// Secrets are taken out by the last agent's rules, so that they do not reach the disk.
fn leave(state_dir: &Path, mut report: Report) -> io::Result<()> {
    minion::screen_for_later(&mut report, state::last_saved(state_dir).1);
    state::waiting::leave(state_dir, report)
}

fn exchange(state_dir: &Path, request: &Request, timeout: Duration) -> io::Result<Reply> {
    let mut stream = socket::connect(state_dir)?;
    stream.set_write_timeout(Some(timeout + MARGIN))?;
    stream.set_read_timeout(Some(timeout + MARGIN))?;
    stream.write_all(&serde_json::to_vec(&Message { request, timeout_ms: timeout.as_millis() as u64 })?)?;
    stream.shutdown(Shutdown::Write)?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    Ok(serde_json::from_slice(&reply)?)
}

/// No agent is there, or it has just stopped.
fn is_absence(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}

fn unreachable(state_dir: &Path, error: &io::Error) -> Failure {
    let problem = match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
            "no agent is running there; start it, or check --state-dir".into()
        }
        ErrorKind::PermissionDenied => {
            "permission denied; only root and the agent's own user may talk to it, so try sudo".into()
        }
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "it did not answer in time".into(),
        ErrorKind::UnexpectedEof => "it stopped before it answered".into(),
        _ => error.to_string(),
    };
    let socket = socket::path(state_dir);
    Failure::new(Kind::Unavailable, format!("cannot talk to the agent at {}: {problem}", socket.display()))
}
