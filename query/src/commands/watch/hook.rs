//! `--exec`: one run at a time, always with the latest answer, until one succeeds.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use consul_mine_client::Backoff;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::cli::warn;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const SLOW: Duration = Duration::from_secs(30);

pub struct Hook {
    pub command: String,
    /// Standard output carries the answers, so the command's own goes to standard error.
    pub stdout_is_taken: bool,
}

impl Hook {
    /// Returns when the answers end, once a run in progress has.
    pub async fn follow(self, mut answers: watch::Receiver<String>) {
        while answers.changed().await.is_ok() {
            let mut backoff = Backoff::new(MAX_RETRY_DELAY);
            loop {
                let answer = answers.borrow_and_update().clone();
                let problem = match self.run(answer).await {
                    Ok(status) if status.success() => break,
                    Ok(status) => status.to_string(),
                    Err(error) => error.to_string(),
                };
                let delay = backoff.next(fastrand::f64());
                warn(format_args!("the command failed ({problem}); trying again in {delay:.1?}"));
                // A new answer may be just what it was missing.
                if let Ok(Err(_)) = timeout(delay, answers.changed()).await {
                    return;
                }
            }
        }
    }

    async fn run(&self, answer: String) -> io::Result<ExitStatus> {
        let stdout = if self.stdout_is_taken { io::stderr().into() } else { Stdio::inherit() };
        let mut child = Command::new("/bin/sh")
            .args(["-c", &self.command])
            .stdin(Stdio::piped())
            .stdout(stdout)
            .kill_on_drop(true)
            .spawn()?;
        // A command need not read its input, and may leave a child behind that holds the pipe open.
        let feeder = child
            .stdin
            .take()
            .map(|mut input| tokio::spawn(async move { input.write_all(answer.as_bytes()).await }));
        if timeout(SLOW, child.wait()).await.is_err() {
            warn(format_args!("the command has been running for {SLOW:?}, and newer answers wait for it"));
        }
        let status = child.wait().await;
        feeder.inspect(tokio::task::JoinHandle::abort);
        status
    }
}
