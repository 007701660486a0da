//! The arguments of `watch`.

use std::path::PathBuf;
use std::time::Duration;

use consul_mine_cli::parse_duration;

use crate::cli::Get;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(
    about = "Print the answer of `get` each time it changes",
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
    /// How long an answer has to stay the same before it counts
    #[arg(long, value_name = "DURATION", default_value = "250ms", value_parser = parse_duration)]
    pub settle: Duration,
    /// How long to keep the old answer when most hosts vanish together
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub grace: Duration,
}
