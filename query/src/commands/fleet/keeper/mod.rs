//! `keeper`: runs a keeper's rounds until it is stopped, and says what they do.

mod metrics;
mod server;

use std::time::Duration;

use consul_mine_cli::{Failure, note, parse_duration, printable, unix_time};
use consul_mine_client::Error;
use consul_mine_keeper::{Event, Keeper, Rules};
use consul_mine_layout::HostId;
use consul_mine_read::Mine;
use consul_mine_target::{Kind, Nodegroups, Target, Test};
use metrics::Metrics;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::cli::warn;

/// A keeper rests this many times as long as its round took, so that it slows down when Consul does.
const REST_FACTOR: u32 = 10;
const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Forget a host that has been down or stopped for this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    forget_after: Option<Duration>,
    /// Never forget the hosts of this compound target, such as 'ca* or G@role:zookeeper'
    #[arg(long, value_name = "TARGET")]
    keep: Option<String>,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9855, or :9855 for every interface
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
}

pub async fn run(mine: &Mine, args: Args, nodegroups: &Nodegroups) -> Result<(), Failure> {
    let keep = args.keep.map(|text| parse_keep(&text, nodegroups)).transpose()?;
    let keeper = Keeper::new(mine.prefix.clone(), Rules { forget_after: args.forget_after, keep });
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::usage)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Failure::usage)?;
    let metrics = watch::Sender::new(Metrics::default());
    if let Some(address) = &args.listen {
        let listener = server::listen(address).await?;
        tokio::spawn(server::serve(listener, metrics.subscribe()));
    }
    say(format_args!("keeping {} at {}", mine.prefix.root(), mine.client.address()));
    // Each write is one transaction, so a keeper may stop at any moment.
    tokio::select! {
        failure = keep_on(mine, keeper, &metrics) => Err(failure),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// A forgotten `G@` would match nobody, and so erase the very hosts that were to be kept.
fn parse_keep(text: &str, nodegroups: &Nodegroups) -> Result<Target, Failure> {
    let target = Target::parse(Kind::Compound, text, nodegroups)?;
    for term in target.terms() {
        if matches!(term.test, Test::Id(_)) && term.text.contains(':') && !term.text.contains('@') {
            let word = &term.text;
            return Err(Failure::usage(format!(
                "--keep would match `{word}` against ids. Write G@{word} for a grain, or L@{word} for an id"
            )));
        }
    }
    Ok(target)
}

/// Outlasts every fault of Consul, and ends only when the token is refused.
async fn keep_on(mine: &Mine, mut keeper: Keeper, metrics: &watch::Sender<Metrics>) -> Failure {
    let (mut has_worked, mut last_trouble) = (false, None);
    loop {
        let started = Instant::now();
        let outcome = keeper.round(&mine.client, unix_time()).await;
        keeper.events().iter().for_each(|event| say(describe(event)));
        metrics.send_modify(|metrics| metrics.update(&keeper, outcome.is_ok()));
        let rest = match outcome {
            Ok(()) => (started.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST),
            Err(_) => SHORTEST_REST,
        };
        let trouble = match outcome {
            Ok(()) => {
                has_worked = true;
                keeper.hold().map(|hold| format!("erasing nothing for now: {hold}"))
            }
            // A server that is catching up does not know a good token either.
            Err(error @ Error::Denied { .. }) if !(has_worked && error.is_unknown_token()) => {
                return error.into();
            }
            Err(error) => Some(format!("erasing nothing for now: {error}")),
        };
        if trouble != last_trouble {
            match &trouble {
                Some(trouble) => warn(trouble),
                None => say("back to work"),
            }
            last_trouble = trouble;
        }
        sleep(rest).await;
    }
}

fn describe(event: &Event) -> String {
    let name = |id: &HostId| printable(id.as_str()).into_owned();
    match event {
        Event::Noted(id, state) => format!("{} is {state}", name(id)),
        Event::Forgot(id) => format!("forgot {}", name(id)),
        Event::Kept(id) => format!("keeping {}, which --keep matches", name(id)),
        Event::KeptInDoubt(id) => {
            format!("keeping {}, since its grains cannot tell if --keep matches", name(id))
        }
        Event::Swept(id) => format!("swept up leftover keys of {}", name(id)),
    }
}

fn say(message: impl std::fmt::Display) {
    note(format_args!("consul-mine: {message}"));
}
