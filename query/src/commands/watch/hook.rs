//! `--exec`: one run at a time, always with the latest answer, until one succeeds.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::format_duration;
use consul_mine_client::Backoff;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::cli::warn;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const SLOW: Duration = Duration::from_secs(30);
/// How long a running command has to finish when the watch ends.
const TIME_TO_FINISH: Duration = Duration::from_secs(3);
/// Between SIGTERM and SIGKILL.
const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(1);

pub struct Hook {
    pub command: String,
    /// Standard output carries the answers, so the command's own goes to standard error.
    pub stdout_is_taken: bool,
    pub splay: Duration,
    pub timeout: Option<Duration>,
}

pub type Answers = watch::Receiver<Arc<str>>;

impl Hook {
    /// Returns when the answers end, once a run in progress has.
    pub async fn follow(self, mut answers: Answers) {
        while answers.changed().await.is_ok() {
            if timeout(self.splay.mul_f64(fastrand::f64()), end_of(answers.clone())).await.is_ok() {
                return;
            }
            self.run_until_success(&mut answers).await;
        }
    }

    async fn run_until_success(&self, answers: &mut Answers) {
        let mut backoff = Backoff::new(MAX_RETRY_DELAY);
        loop {
            let answer = answers.borrow_and_update().clone();
            let problem = match self.run(answer, answers).await {
                Ok(status) if status.success() => return,
                Ok(status) => status.to_string(),
                Err(error) => error.to_string(),
            };
            if answers.has_changed().is_err() {
                return warn(format_args!("the command failed ({problem})"));
            }
            let delay = backoff.next(fastrand::f64());
            warn(format_args!("the command failed ({problem}); trying again in {delay:.1?}"));
            // A new answer may be just what it was missing.
            if let Ok(Err(_)) = timeout(delay, answers.changed()).await {
                return;
            }
        }
    }

    async fn run(&self, answer: Arc<str>, answers: &Answers) -> io::Result<ExitStatus> {
        let stdout = if self.stdout_is_taken { io::stderr().into() } else { Stdio::inherit() };
        let mut child = Command::new("/bin/sh")
            .args(["-c", &self.command])
            .stdin(Stdio::piped())
            .stdout(stdout)
            .process_group(0)
            .spawn()?;
        let mut input = child.stdin.take().expect("it is piped");
        // A command need not read its input, and may leave a child behind that holds the pipe open.
        let feeder = tokio::spawn(async move { input.write_all(answer.as_bytes()).await });
        // A command that outlived us could run beside the one that the next watch starts.
        let watch_has_ended = async {
            end_of(answers.clone()).await;
            sleep(TIME_TO_FINISH).await;
        };
        let outcome = tokio::select! {
            status = child.wait() => Ok(status),
            limit = self.overrun() => Err(format!("it ran past --exec-timeout {}", format_duration(limit))),
            () = watch_has_ended => Err("it was ended with the watch".to_owned()),
        };
        feeder.abort();
        match outcome {
            Ok(status) => status,
            Err(cause) => {
                end_group(&mut child).await;
                Err(io::Error::other(cause))
            }
        }
    }

    /// Returns the limit when it is over.
    async fn overrun(&self) -> Duration {
        let Some(limit) = self.timeout else {
            sleep(SLOW).await;
            warn(format_args!("the command has been running for {SLOW:?}, and newer answers wait for it"));
            return std::future::pending().await;
        };
        sleep(limit).await;
        limit
    }
}

async fn end_of(mut answers: Answers) {
    while answers.changed().await.is_ok() {}
}

/// Ends the shell and all that it has started.
async fn end_group(shell: &mut Child) {
    let Some(group) = shell.id().map(|id| Pid::from_raw(id.cast_signed())) else { return };
    let _ = killpg(group, Signal::SIGTERM);
    let is_empty = async {
        let _ = shell.wait().await;
        while killpg(group, None).is_ok() {
            sleep(Duration::from_millis(20)).await;
        }
    };
    if timeout(TIME_TO_CLEAN_UP, is_empty).await.is_err() {
        let _ = killpg(group, Signal::SIGKILL);
    }
}
