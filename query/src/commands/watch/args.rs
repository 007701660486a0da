//! The arguments of `watch`.

use std::path::PathBuf;
use std::time::Duration;

use consul_mine_cli::parse_duration;

use crate::cli::Get;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(
    after_help = "Example:\n  consul-mine watch -G role:web network.ip_addrs --output-file web.json --exec ./reload"
)]
pub struct Args {
    #[command(flatten)]
    pub get: Get,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Replace this file atomically instead of printing
    #[arg(long, value_name = "FILE")]
    pub output_file: Option<PathBuf>,
    /// Run this shell command after each new answer, which it gets on standard input
    #[arg(long, value_name = "COMMAND")]
    pub exec: Option<String>,
    /// Wait a random time up to this before each run of the command
    #[arg(long, value_name = "DURATION", requires = "exec", value_parser = parse_duration)]
    pub splay: Option<Duration>,
    /// End a command that runs longer than this, and try it again [default: no limit]
    #[arg(long, value_name = "DURATION", requires = "exec", value_parser = parse_limit)]
    pub exec_timeout: Option<Duration>,
    /// Do not run the command for the first answer if --output-file holds it already
    #[arg(long, requires = "exec", requires = "output_file")]
    pub skip_unchanged: bool,
    /// How long every answer has to stay the same before it counts [default: 250ms, but the first change after a
    /// quiet time shows at once]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub settle: Option<Duration>,
    /// How long to keep hosts that vanish together, and to wait for a failing function under --strict
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub grace: Duration,
}

fn parse_limit(text: &str) -> Result<Duration, String> {
    let limit = parse_duration(text)?;
    if limit.is_zero() {
        Err("it has to be longer than zero; leave it out for no limit".into())
    } else {
        Ok(limit)
    }
}
