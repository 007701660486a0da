use std::process::ExitCode;

use clap::Parser;
use consul_mine::Args;
use consul_mine_cli::Failure;

fn main() -> ExitCode {
    Failure::exit_code("consul-mine", consul_mine::run(Args::parse()))
}
