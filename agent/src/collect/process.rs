//! Runs a child in a process group of its own, with a cap on its output.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

use super::{Error, MAX_READ};

/// The agent's token, and its line to systemd, are its own.
const PRIVATE_VARIABLES: [&str; 3] = ["CONSUL_HTTP_TOKEN", "NOTIFY_SOCKET", "WATCHDOG_"];

/// How much of a separate standard error is kept, from its end.
const STDERR_TAIL: usize = 4096;

/// A command that inherits the environment, less the agent's private part.
pub(super) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if PRIVATE_VARIABLES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    command
}

/// A running child. Dropping it before it has finished kills its whole group.
pub(super) struct Child {
    process: tokio::process::Child,
    stdout: pipe::Receiver,
}

pub(super) struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Child {
    /// Blocks until the program is loaded, so this belongs in [`super::blocking::run`].
    pub fn spawn(mut command: Command, merge_stderr: bool) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let stdout = pipe::Receiver::from_owned_fd(reader.into())?;
        let stderr = if merge_stderr { writer.try_clone()?.into() } else { Stdio::piped() };
        command.process_group(0).stdin(Stdio::piped()).stdout(writer).stderr(stderr);
        Ok(Self { process: tokio::process::Command::from(command).spawn()?, stdout })
    }

    pub async fn finish(mut self, input: &str) -> Result<Output, Error> {
        let (stdin, stderr) = (self.process.stdin.take(), self.process.stderr.take());
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A child is free not to read its input.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            Ok(())
        };
        let ((), stdout, stderr) = tokio::try_join!(feed, read_capped(&mut self.stdout), read_tail(stderr))?;
        let status =
            self.process.wait().await.map_err(|error| Error::cannot("wait for the command", error))?;
        Ok(Output { status, stdout, stderr })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // There is an id only until the child is reaped, and until then no other group can have it.
        if let Some(id) = self.process.id() {
            let _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
        }
    }
}

impl Output {
    /// Says how `what` ended, with the last line of `detail`.
    pub fn failure(&self, what: &str, detail: &str) -> Error {
        let ending = match self.status.code() {
            Some(code) => format!("{what} exited with code {code}"),
            None => format!("{what} was killed ({})", self.status),
        };
        let last = detail.trim().lines().next_back().unwrap_or_default();
        let last: String = last.chars().filter(|c| !c.is_control()).take(300).collect();
        Error::Failed(if last.is_empty() { ending } else { format!("{ending}: {last}") })
    }
}

fn unreadable(error: io::Error) -> Error {
    Error::cannot("read the command's output", error)
}

async fn read_capped(stream: impl AsyncRead + Unpin) -> Result<String, Error> {
    let mut bytes = Vec::new();
    if stream.take(MAX_READ as u64 + 1).read_to_end(&mut bytes).await.map_err(unreadable)? > MAX_READ {
        return Err(Error::Flood);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn read_tail(stream: Option<impl AsyncRead + Unpin>) -> Result<String, Error> {
    let Some(stream) = stream else { return Ok(String::new()) };
    let (mut stream, mut tail) = (stream.take(MAX_READ as u64 + 1), Vec::new());
    while stream.read_buf(&mut tail).await.map_err(unreadable)? > 0 {
        tail.drain(..tail.len().saturating_sub(STDERR_TAIL));
    }
    if stream.limit() == 0 { Err(Error::Flood) } else { Ok(String::from_utf8_lossy(&tail).into_owned()) }
}
