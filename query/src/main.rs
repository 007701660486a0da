use std::process::ExitCode;

fn main() -> ExitCode {
    consul_mine_cli::run_program(consul_mine::run)
}
