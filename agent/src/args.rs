//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use consul_mine_cli::{ConnectionFlags, Failure, block_on, parse_duration};
use consul_mine_layout::FunctionName;

use crate::control::{self, Request, StatusForm};
use crate::{check, config, daemon, init, logging, policy, warn};

const AFTER_HELP: &str = "\
Examples:
  consul-mine-agent check                        what this host would publish
  consul-mine-agent run --grain role=web
  consul-mine-agent send release '\"2.4.1\"'
  consul-mine-agent status
  consul-mine-agent drain --reason 'new kernel' --for 30m
  consul-mine-agent policy reader > reader.hcl

Exit codes:
  0  done
  1  the agent is not healthy, a function failed, or --test found something to change
  2  bad usage, config or value
  3  no agent is running, or it cannot reach Consul
  4  Consul denied the token";

/// Publishes this host's grains and mine data to Consul, for as long as it lives.
#[derive(Debug, Parser)]
#[command(name = "consul-mine-agent", version, after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    command: Command,

    /// Where sent values, the session and the control socket are kept
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "CONSUL_MINE_STATE_DIR",
        default_value = "/var/lib/consul-mine"
    )]
    state_dir: PathBuf,

    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the agent. SIGHUP reloads, SIGTERM withdraws, and SIGUSR2 exits for a restart with no gap
    Run(RunFlags),
    /// Print the id, grains and mine data that `run` would publish. Needs no Consul
    Check {
        #[command(flatten)]
        flags: check::Flags,
        #[command(flatten)]
        run: RunFlags,
    },
    /// Publish a value, until it is deleted, sent again or collected
    Send {
        name: FunctionName,
        /// The value as JSON, or - to read it from standard input
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        value: String,
        #[command(flatten)]
        wait: Wait,
    },
    /// Take a value out of the mine. A configured function returns when it next runs
    Delete {
        name: FunctionName,
        #[command(flatten)]
        change: Testable,
    },
    /// Delete every value
    Flush(Wait),
    /// Run every function now
    Update(Wait),
    /// Take a Salt minion's grains and functions, as JSON on standard input
    Import(Testable),
    /// Hold this host out of default answers, until `undrain`. Returns once every reader sees it
    Drain {
        /// Why, for `consul-mine presence` to show
        #[arg(long, value_name = "TEXT", value_parser = control::parse_reason)]
        reason: Option<String>,
        /// End the drain by itself after this long
        #[arg(long = "for", value_name = "DURATION", value_parser = config::parse_period)]
        length: Option<Duration>,
        #[command(flatten)]
        wait: Wait,
    },
    /// End a drain
    Undrain(Wait),
    /// Say what is published, or why not. Exits nonzero unless all is well
    Status {
        #[arg(long, value_name = "FORM", default_value = "text")]
        out: StatusForm,
        #[command(flatten)]
        wait: Wait,
    },
    /// Print Consul ACL rules
    Policy(policy::Flags),
}

#[derive(Debug, clap::Args)]
struct RunFlags {
    #[command(flatten)]
    config: config::Flags,
    #[command(flatten)]
    log: logging::Flags,
}

#[derive(Debug, clap::Args)]
struct Wait {
    /// How long to wait for the agent, and for Consul to have the change
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    timeout: Duration,
}

#[derive(Debug, clap::Args)]
struct Testable {
    /// Change nothing: exit 0 if all is so already, and 1 if this would change something
    #[arg(long)]
    test: bool,
    #[command(flatten)]
    wait: Wait,
}

impl Args {
    pub fn run(self) -> Result<(), Failure> {
        let Self { command, state_dir, connection } = self;
        let ask = |request, wait: Wait| control::ask(&state_dir, request, wait.timeout);
        let tell = |request, wait| ask(request, wait).map(drop);
        match command {
            Command::Run(flags) => {
                init::stand_in_if_first().map_err(Failure::usage)?;
                let _log = logging::start(&flags.log);
                block_on(daemon::run(flags.config, connection, &state_dir))
            }
            Command::Check { flags, run } => {
                block_on(check::run(&flags, &run.config, &connection, &state_dir))
            }
            Command::Send { name, value, wait } => tell(Request::send(name, &value)?, wait),
            Command::Delete { name, change } => {
                tell(Request::Delete(name).tested_if(change.test), change.wait)
            }
            Command::Flush(wait) => tell(Request::Flush, wait),
            Command::Update(wait) => tell(Request::Update, wait),
            Command::Import(change) => tell(Request::import()?.tested_if(change.test), change.wait),
            Command::Drain { reason, length, wait } => {
                let for_ms = length.map(|length| length.as_millis() as u64);
                let status = ask(Request::Drain { reason, for_ms }, wait)?;
                control::lack_of_copies(&status.missing_rules).iter().for_each(warn);
                Ok(())
            }
            Command::Undrain(wait) => tell(Request::Undrain, wait),
            Command::Status { out, wait } => ask(Request::Status, wait)?.show(out),
            Command::Policy(flags) => block_on(policy::run(&flags, &connection, &state_dir)),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        <super::Args as clap::CommandFactory>::command().debug_assert();
    }
}
