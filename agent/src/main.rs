use std::process::ExitCode;

use consul_mine_agent::Args;

fn main() -> ExitCode {
    consul_mine_cli::run_program(Args::run)
}
