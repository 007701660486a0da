//! `get`, `hosts` and `grains`: one answer, or a failure that says what to do.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use consul_mine_cli::{Failure, Kind, parse_duration};
use consul_mine_read::{Datacenters, Error, Mine, some_of};
use consul_mine_watch::Follower;
use tokio::time::{Instant, timeout_at};

use super::hint;
use crate::answer::{AboutMine, Answer};
use crate::cli::{
    Context, Demands, Export, Get, IncludeDown, OptionalTarget, Request, TargetArgs, TypeWord, read_failure,
    warn_all,
};
use crate::output;

const GET_EXAMPLES: &str = "\
Examples:
  consul-mine get -G role:web network.ip_addrs --address --out txt
  consul-mine get -G role:web release --require-all --wait 5m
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
        demands: Demands,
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
    /// Wait this long for --min-hosts or --require-all to be met, and through outages, before failing
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Replace this file atomically instead of printing. A failure leaves it as it is
    #[arg(long, value_name = "FILE")]
    output_file: Option<PathBuf>,
}

pub async fn run(command: Command, context: &Context) -> Result<(), Failure> {
    let (request, flags) = match command {
        Command::Get { get, demands, flags } => (Request::get(get, &demands, context)?, flags),
        Command::Hosts { target, type_word, down, export, flags } => {
            let target = target.typed_by(&type_word).parse(&context.config)?;
            (Request::hosts(target, down, export, context)?, flags)
        }
        Command::Grains { target, grains, down, export, flags } => {
            (Request::grains(target.parse(&context.config)?, &grains, down, export, context)?, flags)
        }
    };
    let (answer, others) =
        tokio::join!(find(context, &request, flags.wait), other_datacenters(&context.mine, &request));
    let mut answer = answer.map_err(read_failure)?;
    warn_all(&answer.warnings);
    if !request.is_met_by(&answer) {
        return Err(Failure::new(Kind::TooFew, why_not_met(context, &request, &answer).await));
    }
    if request.query.want.for_salt {
        let has_no_hosts = answer.hosts.is_empty() && context.mine.is_empty().await.map_err(read_failure)?;
        answer.for_salt = Some(AboutMine { has_no_hosts, other_datacenters: others.map_err(read_failure)? });
    }
    match &flags.output_file {
        Some(file) => output::write_file(file, &output::render(&answer, request.style))?,
        None => output::print(&answer, request.style)?,
    }
    // The process is about to end, which frees a fleet's values faster than dropping them does.
    std::mem::forget(answer);
    Ok(())
}

async fn find(context: &Context, request: &Request, wait: Option<Duration>) -> Result<Answer, Error> {
    match wait {
        Some(wait) => wait_for_enough(context, request, wait).await,
        None => Ok(request.answer(context.mine.read(&request.query).await?)),
    }
}

/// For Salt, whose master may have minions there: the datacenters beside the local one, unless any were chosen.
async fn other_datacenters(mine: &Mine, request: &Request) -> Result<Vec<String>, Error> {
    if !request.query.want.for_salt || mine.datacenters != Datacenters::Local {
        return Ok(Vec::new());
    }
    let (_, others) = mine.patiently(|| mine.client.local_and_other_datacenters()).await?;
    Ok(others.into_iter().collect())
}

async fn why_not_met(context: &Context, request: &Request, answer: &Answer) -> String {
    let lacking = request.lacking(answer);
    if !lacking.is_empty() {
        let matching = answer.required.len();
        let sentences = lacking.iter().map(|(name, ids)| {
            format!("{} of {matching} matching host(s) lack {name}: {}", ids.len(), some_of(ids))
        });
        return format!("{}. `consul-mine explain` says why", Vec::from_iter(sentences).join("; "));
    }
    let with = request.scarcest(answer).map(|(_, name)| format!(" with {name}")).unwrap_or_default();
    let message = format!(
        "found {} host(s){with}, fewer than --min-hosts {}",
        request.count(answer),
        request.min_hosts()
    );
    match hint::why_too_few(&context.mine, &request.query, answer).await {
        Some(hint) => format!("{message}: {hint}"),
        None => message,
    }
}

/// The first answer with enough hosts, or else the last outcome when the time is up.
async fn wait_for_enough(context: &Context, request: &Request, wait: Duration) -> Result<Answer, Error> {
    let deadline = Instant::now() + wait;
    let mut follower = Follower::new(&context.mine, &request.query);
    let mut update = follower.next().await;
    loop {
        let outcome = update
            .and_then(|reading| {
                Rc::unwrap_or_clone(reading.found).excusing_runaways(&request.query).checked()
            })
            .map(|found| request.answer(found));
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
