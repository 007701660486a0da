//! Runs a child in a process group of its own, with a cap on its output.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::net::unix::pipe;

use super::{Error, MAX_READ};

/// The agent's token, and its line to systemd, are its own.
const PRIVATE_VARIABLES: [&str; 4] = ["CONSUL_HTTP_TOKEN", "CONSUL_HTTP_AUTH", "NOTIFY_SOCKET", "WATCHDOG_"];

/// A command that inherits the environment, less the agent's private part.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if PRIVATE_VARIABLES.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    command
}

/// A running child. Dropping it, finished or not, kills its whole group, so that nothing it started piles up.
pub(crate) struct Child {
    process: tokio::process::Child,
    group: Option<Pid>,
    stdout: pipe::Receiver,
}

pub(crate) struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Child {
    /// Blocks until the program is loaded, so this belongs on a thread that may block.
    pub fn spawn(mut command: Command, merge_stderr: bool) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let stdout = pipe::Receiver::from_owned_fd(reader.into())?;
        let stderr = if merge_stderr { writer.try_clone()?.into() } else { Stdio::piped() };
        command.process_group(0).stdin(Stdio::piped()).stdout(writer).stderr(stderr);
        let process = tokio::process::Command::from(command).spawn()?;
        let group = process.id().map(|id| Pid::from_raw(id.cast_signed()));
        Ok(Self { process, group, stdout })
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
        let errors = async {
            match stderr {
                Some(stderr) => read_output(stderr).await,
                None => Ok(String::new()),
            }
        };
        let ((), stdout, stderr) = tokio::try_join!(feed, read_output(&mut self.stdout), errors)?;
        let status =
            self.process.wait().await.map_err(|error| Error::cannot("wait for the command", error))?;
        Ok(Output { status, stdout, stderr })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // No other process can get this id while the group has a member, and it was reaped a moment ago at most.
        if let Some(group) = self.group {
            let _ = killpg(group, Signal::SIGKILL);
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

async fn read_output(stream: impl AsyncRead + Unpin) -> Result<String, Error> {
    match consul_mine_text::read_stream(stream, MAX_READ).await {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(consul_mine_text::Error::Io(error)) => Err(Error::cannot("read the command's output", error)),
        Err(_) => Err(Error::Flood),
    }
}
