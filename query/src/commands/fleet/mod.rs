//! The commands that look at the fleet itself, or look after it, rather than at its values.

mod doctor;
mod explain;
mod functions;
mod keeper;
mod presence;
mod retire;

use consul_mine_cli::{Failure, Kind};
use consul_mine_client::Error;
use consul_mine_layout::{FunctionName, HostId};
use consul_mine_read::{Found, Mine, Query, States, Want};
use consul_mine_target::Target;

use crate::cli::{Context, IncludeDown, OptionalTarget, TargetArgs, TypeWord, read_failure, warn_all};

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Print each host's state: up, drained, unready, stopped, down or evicted
    #[command(after_help = "Example:\n  consul-mine presence -G role:web --out table")]
    Presence {
        #[command(flatten)]
        target: OptionalTarget,
        #[command(flatten)]
        type_word: TypeWord,
    },
    /// List what is published, and by how many hosts
    Functions {
        #[command(flatten)]
        target: OptionalTarget,
    },
    /// Show why a host matches a target and serves a function, or why not
    #[command(
        after_help = "Example:\n  consul-mine explain -C 'G@role:web and not G@env:dev' web1 network.ip_addrs"
    )]
    Explain {
        #[command(flatten)]
        target: TargetArgs,
        /// The host's id
        id: HostId,
        /// A function that the host should serve
        function: Option<FunctionName>,
        #[command(flatten)]
        down: IncludeDown,
    },
    /// Check the connection, the token and the health of the whole mine
    Doctor,
    /// Erase hosts that are stopped or down
    Forget {
        /// The hosts' ids, which are not globs
        #[arg(value_name = "ID", required = true)]
        ids: Vec<HostId>,
    },
    /// Take hosts out of every answer, running or not, and keep them out
    Evict(retire::Evict),
    /// Log each change of a host's state, forget hosts after a time, and serve metrics
    #[command(
        after_help = "Example:\n  consul-mine keeper --forget-after 30d --keep 'G@role:ca' --listen 127.0.0.1:9855"
    )]
    Keeper(keeper::Args),
}

pub async fn run(command: Command, context: &Context) -> Result<(), Failure> {
    let config = &context.config;
    match command {
        Command::Presence { target, type_word } => {
            presence::run(context, target.typed_by(&type_word).parse(config)?).await
        }
        Command::Functions { target } => functions::run(context, target.parse(config)?).await,
        Command::Explain { target, id, function, down } => {
            explain::run(context, &target.parse(config)?, &id, function.as_ref(), down.states()).await
        }
        Command::Doctor => doctor::run(&mine_by_flag(context), context.common.out).await,
        Command::Forget { ids } => retire::forget(&mine_by_flag(context), ids, context.common.out).await,
        Command::Evict(args) => retire::evict(&mine_by_flag(context), args, context.common.out).await,
        Command::Keeper(args) => keeper::run(&mine_by_flag(context), args, &config.nodegroups).await,
    }
}

/// The matching hosts with their records, if there are as many as `--min-hosts`.
async fn read_records(context: &Context, target: Target, states: States) -> Result<Found, Failure> {
    let query = Query { states, ..Query::new(target, Want { records: true, ..Want::default() }) };
    let found = context.read(&query).await?;
    warn_all(&found.warnings);
    let (count, least) = (found.hosts.len(), context.common.min_hosts.unwrap_or(1));
    if count < least {
        let hosts = if states == States::Up { "live host(s)" } else { "host(s)" };
        return Err(Failure::new(
            Kind::TooFew,
            format!("found {count} {hosts}, fewer than --min-hosts {least}"),
        ));
    }
    Ok(found)
}

/// The config's datacenters are those to read. What erases or examines a mine leaves the local one only by a flag.
fn mine_by_flag(context: &Context) -> Mine {
    Mine { datacenters: context.common.datacenter.clone().unwrap_or_default(), ..context.mine.clone() }
}

/// [`Mine::patiently`], for a command that fails with the call.
async fn patiently<T, F: Future<Output = Result<T, Error>>>(
    mine: &Mine,
    attempt: impl Fn() -> F,
) -> Result<T, Failure> {
    mine.patiently(attempt).await.map_err(read_failure)
}
