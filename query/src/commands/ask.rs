//! `get`, `hosts` and `grains`: one answer, or a failure that says what to do.

use std::path::PathBuf;
use std::time::Duration;

use consul_mine_cli::{Failure, Kind, parse_duration};
use consul_mine_read::Error;
use consul_mine_watch::Follower;
use tokio::time::{Instant, timeout_at};

use super::hint;
use crate::answer::Answer;
use crate::cli::{
    Context, Export, Get, IncludeDown, OptionalTarget, Request, TargetArgs, TypeWord, read_failure, warn_all,
};
use crate::output;

const GET_EXAMPLES: &str = "\
Examples:
  consul-mine get -G role:web network.ip_addrs --field 0 --out txt
  consul-mine get -G role:web network.ip_addrs --out lines --output-file peers.txt
  consul-mine get -L web1,web2 network.ip_addrs,ssh.host_keys --include-down
  consul-mine get '*' network.ip_addrs --out ansible --group-by role,env
  consul-mine get '*' network.ip_addrs --out prometheus --port 9100 --label role";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print the hosts' values of a function: {id: value}, or {function: {id: value}} for several
    #[command(after_help = GET_EXAMPLES)]
    Get {
        #[command(flatten)]
        get: Get,
        #[command(flatten)]
        flags: Flags,
    },
    /// List the live hosts. As a table, with their agent versions and functions
    #[command(after_help = "Example:\n  consul-mine hosts -G role:web --out table")]
    Hosts {
        #[command(flatten)]
        target: OptionalTarget,
        #[command(flatten)]
        type_word: TypeWord,
        #[command(flatten)]
        down: IncludeDown,
        #[command(flatten)]
        export: Export,
        #[command(flatten)]
        flags: Flags,
    },
    /// Print the hosts' grains: {id: {grain: value}}
    #[command(after_help = "Example:\n  consul-mine grains 'web*' os cloud:zone --out table")]
    Grains {
        #[command(flatten)]
        target: TargetArgs,
        /// The grains to print, such as os or cloud:zone [default: all]
        #[arg(value_name = "GRAIN")]
        grains: Vec<String>,
        #[command(flatten)]
        down: IncludeDown,
        #[command(flatten)]
        export: Export,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// Wait this long for --min-hosts hosts, and through outages, before failing
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Replace this file atomically instead of printing. A failure leaves it as it is
    #[arg(long, value_name = "FILE")]
    output_file: Option<PathBuf>,
}

pub async fn run(command: Command, context: &Context) -> Result<(), Failure> {
    let (request, flags) = match command {
        Command::Get { get, flags } => (Request::get(get, context)?, flags),
        Command::Hosts { target, type_word, down, export, flags } => {
            let target = target.typed_by(&type_word).parse(&context.config)?;
            (Request::hosts(target, down, export, context)?, flags)
        }
        Command::Grains { target, grains, down, export, flags } => {
            (Request::grains(target.parse(&context.config)?, &grains, down, export, context)?, flags)
        }
    };
    let answer = match flags.wait {
        Some(wait) => wait_for_enough(context, &request, wait).await.map_err(read_failure)?,
        None => request.answer(context.read(&request.query).await?),
    };
    warn_all(&answer.warnings);
    if !request.is_met_by(&answer) {
        let mut message =
            format!("found {} host(s), fewer than --min-hosts {}", answer.hosts.len(), request.min_hosts);
        if let Some(hint) = hint::why_too_few(&context.mine, &request.query, &answer).await {
            message += &format!(": {hint}");
        }
        return Err(Failure::new(Kind::TooFew, message));
    }
    match &flags.output_file {
        Some(file) => output::write_file(file, &output::render(&answer, request.style))?,
        None => output::print(&answer, request.style)?,
    }
    // The process is about to end, which frees a fleet's values faster than dropping them does.
    std::mem::forget(answer);
    Ok(())
}

/// The first answer with enough hosts, or else the last outcome when the time is up.
async fn wait_for_enough(context: &Context, request: &Request, wait: Duration) -> Result<Answer, Error> {
    let deadline = Instant::now() + wait;
    let mut follower = Follower::new(&context.mine, &request.query);
    let mut update = follower.next().await;
    loop {
        let outcome = update.and_then(|reading| reading.found.checked()).map(|found| request.answer(found));
        let may_improve = match &outcome {
            Ok(answer) => !request.is_met_by(answer),
            Err(error) => error.is_outage() || matches!(error, Error::Failing(_)),
        };
        if !may_improve {
            return outcome;
        }
        match timeout_at(deadline, follower.next()).await {
            Ok(next) => update = next,
            Err(_) => return outcome,
        }
    }
}
