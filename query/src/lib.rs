//! Query a Salt-style mine in Consul that forgets dead hosts.
//!
//! `args` and `request` turn the command line into a question, `read` answers it from Consul, and `output`
//! renders the answer. Each command has a file of its own.

mod answer;
mod args;
mod ask;
mod config;
mod doctor;
mod explain;
mod follow;
mod functions;
mod mine;
mod output;
mod read;
mod request;
mod watch;

pub use args::Args;
use args::Command;
use consul_mine_cli::{Failure, block_on, note};
use mine::Mine;
use request::Request;

pub fn run(args: Args) -> Result<(), Failure> {
    block_on(dispatch(args))
}

async fn dispatch(Args { command, common, connection }: Args) -> Result<(), Failure> {
    let config = config::load(common.config.as_deref(), common.nodegroups.as_deref())?;
    let mine = Mine::new(&config, &connection, &common)?;
    match command {
        Command::Get { get, wait } => ask::run(&mine, &Request::get(get, &common, &config)?, wait.wait).await,
        Command::Hosts { target, export, wait } => {
            ask::run(&mine, &Request::hosts(&target, export, &common, &config)?, wait.wait).await
        }
        Command::Grains { target, grains, export, wait } => {
            ask::run(&mine, &Request::grains(&target, grains, export, &common, &config)?, wait.wait).await
        }
        Command::Watch { get, flags } => {
            watch::run(&mine, &Request::get(get, &common, &config)?, flags).await
        }
        Command::Functions { target } => functions::run(&mine, &target.parse(&config)?, &common).await,
        Command::Explain { target, id } => {
            explain::run(&mine, &target.parse(&config)?, &id, common.out).await
        }
        Command::Doctor => doctor::run(&mine, common.out).await,
    }
}

fn warn(message: impl std::fmt::Display) {
    note(format_args!("consul-mine: warning: {message}"));
}

/// Warns of the first few. A fault that every host has would otherwise fill the screen.
fn warn_all(warnings: &[String]) {
    const SHOWN: usize = 20;
    warnings.iter().take(SHOWN).for_each(warn);
    if warnings.len() > SHOWN {
        warn(format_args!("and {} more; `consul-mine doctor` sums them up", warnings.len() - SHOWN));
    }
}
