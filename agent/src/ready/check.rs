//! One round of the checks.

use consul_mine_cli::format_duration;
use consul_mine_client::{Client, Error, Health};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Settings;
use super::verdict::Outcome;
use crate::collect::process::{self, Child};

pub(super) async fn run(settings: &Settings, client: &Client) -> Outcome {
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
