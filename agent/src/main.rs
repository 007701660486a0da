use std::process::ExitCode;

use clap::Parser;
use consul_mine_agent::Args;
use consul_mine_cli::Failure;

fn main() -> ExitCode {
    Failure::exit_code("consul-mine-agent", Args::parse().run())
}
