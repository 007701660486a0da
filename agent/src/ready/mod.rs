//! Readiness: whether the host's application can serve, by a command or by Consul's checks of a service.

mod settings;
mod verdict;

use consul_mine_cli::format_duration;
use consul_mine_client::{Client, Error, Health};
pub use settings::Settings;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{MissedTickBehavior, interval, timeout};
pub use verdict::Verdict;
use verdict::{Outcome, Readiness};

use crate::collect::process::{self, Child};

/// Checks again and again, until it is dropped.
pub struct Checker {
    /// Always current, but only a new [`Verdict`] counts as a change, so that a pass wakes nobody.
    pub readiness: watch::Receiver<Readiness>,
    _task: JoinSet<()>,
}

impl Checker {
    /// The verdict from `before` stands until the checks say otherwise.
    pub fn start(settings: Settings, client: Client, before: Verdict) -> Self {
        let (sender, readiness) = watch::channel(Readiness::new(before));
        Self { readiness, _task: JoinSet::from_iter([keep_checking(settings, client, sender)]) }
    }
}

async fn keep_checking(settings: Settings, client: Client, readiness: watch::Sender<Readiness>) {
    let mut turns = interval(settings.interval);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        turns.tick().await;
        let began = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let outcome = check(&settings, &client).await;
        readiness.send_if_modified(|readiness| readiness.take(outcome, began));
    }
}

/// One round of the checks.
async fn check(settings: &Settings, client: &Client) -> Outcome {
    if let Some(command) = &settings.command {
        let late = || format!("the check did not end within {}", format_duration(settings.timeout));
        if let Err(reason) =
            timeout(settings.timeout, run_command(command)).await.unwrap_or_else(|_| Err(late()))
        {
            return Outcome::Failed(reason);
        }
    }
    match &settings.service {
        Some(name) => ask_consul(name, client).await,
        None => Outcome::Passed,
    }
}

/// The reason is published, so it leaves out the command's output, which may hold anything.
async fn run_command(line: &str) -> Result<(), String> {
    let mut command = process::command("/bin/sh");
    command.args(["-c", line]);
    let child =
        spawn_blocking(move || Child::spawn(command, true)).await.map_err(|error| error.to_string())?;
    let child = child.map_err(|error| format!("the check cannot start: {error}"))?;
    let output = child.finish("").await.map_err(|error| format!("the check failed: {error}"))?;
    if output.status.success() { Ok(()) } else { Err(output.failure("the check", "").to_string()) }
}

async fn ask_consul(service: &str, client: &Client) -> Outcome {
    match client.service_health(service).await {
        Ok(Health::Passing) => Outcome::Passed,
        Ok(Health::Warning) => Outcome::Failed(format!("the service {service} has a check that warns")),
        Ok(Health::Critical) => {
            Outcome::Failed(format!("the service {service} is critical, or in maintenance"))
        }
        Ok(Health::Unknown) => Outcome::Failed(format!("the Consul client has no service {service}")),
        Err(error @ Error::Denied { .. }) if !error.is_unknown_token() => Outcome::Failed(format!(
            "the token may not read the service {service}; it needs `service \"{service}\" {{ policy = \"read\" }}`"
        )),
        Err(error) => Outcome::Unknown(error.to_string()),
    }
}
