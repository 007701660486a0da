//! The command line, and the way from each command to its code.

mod ask;
mod fleet;
mod hint;
mod own_flags;
mod signals;
mod tokens;
mod watch;

use clap::{Parser, Subcommand};
use consul_mine_cli::{ConnectionFlags, Failure, block_on};

use crate::cli::{Common, Context};
use own_flags::HideForeignFlags;

const AFTER_HELP: &str = "\
Examples:
  consul-mine get -G role:web network.ip_addrs
  consul-mine get -C 'G@role:db and not db1*' network.ip_addrs --min-hosts 3 --wait 2m
  consul-mine hosts --include-down --out table
  consul-mine grains 'web*' os osrelease
  consul-mine watch -G role:web network.ip_addrs --output-file web.json --exec ./reload
  consul-mine explain -G role:web web1 network.ip_addrs

Exit codes:
  0  the answer is on standard output
  1  the answer is no: too few hosts, a failing function under --strict, an id in two
     datacenters, no match for `explain`, a problem for `doctor`
  2  bad usage, target or config
  3  Consul is unreachable, has no leader, missed --timeout, or is still refilling
  4  Consul denied the token";

/// Answers Salt's targets from the live hosts in Consul.
#[derive(Debug, Parser)]
#[command(name = "consul-mine", version, after_help = AFTER_HELP, hide_foreign_flags())]
pub struct Args {
    // First, since parsing the command takes its name away.
    #[command(flatten)]
    _only_own_flags: own_flags::OnlyOwnFlags,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    connection: ConnectionFlags,
}

// With `defer`, a `get` does not spend its start on building the other commands' flags.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    #[command(flatten)]
    Ask(ask::Command),
    /// Print the answer of `get` each time it changes
    Watch(watch::Args),
    #[command(flatten)]
    Fleet(fleet::Command),
    #[command(flatten)]
    Tokens(tokens::Command),
}

pub fn run(Args { command, common, connection, .. }: Args) -> Result<(), Failure> {
    block_on(async {
        let context = Context::new(common, &connection)?;
        match command {
            Command::Ask(command) => ask::run(command, &context).await,
            Command::Watch(args) => watch::run(args, &context).await,
            Command::Fleet(command) => fleet::run(command, &context).await,
            Command::Tokens(command) => tokens::run(command, &context).await,
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        <super::Args as clap::CommandFactory>::command().debug_assert();
    }
}
