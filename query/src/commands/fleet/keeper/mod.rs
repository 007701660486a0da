//! `keeper`: runs a keeper's rounds until it is stopped, and says what they do.

mod metrics;
mod server;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::{Failure, format_duration, json_line, parse_duration, print, printable, unix_time};
use consul_mine_client::Error;
use consul_mine_keeper::{Event, Keeper, Now, Rules, StateChange};
use consul_mine_layout::HostId;
use consul_mine_read::Mine;
use consul_mine_target::{Kind, Nodegroups, Target, Test};
use futures_util::future::select_all;
use metrics::Metrics;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::cli::{read_failure, tell, warn};
use crate::commands::signals::stop_signal;

/// A keeper rests this many times as long as its round took, so that it slows down when Consul does.
const REST_FACTOR: u32 = 10;
const SHORTEST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Forget a host that keepers have seen down or stopped for this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    forget_after: Option<Duration>,
    /// Never forget the hosts of this compound target, such as 'ca* or G@role:zookeeper'
    #[arg(long, value_name = "TARGET")]
    keep: Option<String>,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9855, or :9855 for every interface
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Print a line of JSON at each change of a host's state
    #[arg(long)]
    events: bool,
}

/// Keeps each of the mine's datacenters.
pub async fn run(mine: &Mine, args: Args, nodegroups: &Nodegroups) -> Result<(), Failure> {
    let keep = args.keep.map(|text| parse_keep(&text, nodegroups).map(Arc::new)).transpose()?;
    let rules = Rules { forget_after: args.forget_after, keep };
    let mines = mine.each_datacenter().await.map_err(read_failure)?;
    let stop = stop_signal()?;
    let metrics = watch::Sender::new(Metrics::new(mines.len()));
    if let Some(address) = &args.listen {
        let listener = server::listen(address).await?;
        tokio::spawn(server::serve(listener, metrics.subscribe()));
    }
    let keepers = mines.iter().enumerate().map(|(number, mine)| {
        let log = Log { datacenter: mine.client.datacenter(), prints_events: args.events };
        Box::pin(keep_on(mine, Keeper::new(mine.prefix.clone(), rules.clone()), log, number, &metrics))
    });
    // Each write is one transaction, so a keeper may stop at any moment.
    tokio::select! {
        (ended, ..) = select_all(keepers) => ended,
        () = stop => Ok(()),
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

/// Outlasts every fault of Consul. It ends only when the token is refused, or nobody reads its events.
async fn keep_on(
    mine: &Mine,
    mut keeper: Keeper,
    log: Log<'_>,
    number: usize,
    metrics: &watch::Sender<Metrics>,
) -> Result<(), Failure> {
    log.say(format_args!("keeping {} at {}", mine.prefix.root(), mine.client.address()));
    let (first_round, mut has_worked, mut last_trouble) = (Instant::now(), false, None);
    loop {
        let started = Instant::now();
        let now = Now { unix: unix_time(), steady: first_round.elapsed().as_secs() };
        let outcome = keeper.round(&mine.client, now).await;
        for event in keeper.events() {
            if !log.event(event)? {
                return Ok(());
            }
        }
        metrics.send_modify(|metrics| metrics.update(number, &keeper, outcome.is_ok(), now.unix));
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
                return Err(error.into());
            }
            Err(error) => Some(format!("erasing nothing for now: {error}")),
        };
        if trouble != last_trouble {
            match &trouble {
                Some(trouble) => log.warn(trouble),
                None => log.say("back to work"),
            }
            last_trouble = trouble;
        }
        sleep(rest).await;
    }
}

struct Log<'a> {
    /// `None` for the local one.
    datacenter: Option<&'a str>,
    prints_events: bool,
}

impl Log<'_> {
    /// False if standard output is closed.
    fn event(&self, event: &Event) -> Result<bool, Failure> {
        let name = |id: &HostId| printable(id.as_str()).into_owned();
        match event {
            Event::Changed(change) => return self.change(change),
            Event::Forgot(id) => self.say(format_args!("forgot {}", name(id))),
            Event::Kept(id) => self.say(format_args!("keeping {}, which --keep matches", name(id))),
            Event::KeptInDoubt(id) => {
                self.say(format_args!(
                    "keeping {}, since its grains cannot tell if --keep matches",
                    name(id)
                ));
            }
            Event::Swept(id) => self.say(format_args!("swept up leftover keys of {}", name(id))),
            Event::RemovedNode(id) => self.say(format_args!("removed the catalog node of {}", name(id))),
            Event::Failed(id, error) => {
                self.warn(format_args!("cannot erase the keys of {}: {error}", name(id)))
            }
        }
        Ok(true)
    }

    fn change(&self, change: &StateChange) -> Result<bool, Failure> {
        let StateChange { id, state, previous, since, lasted, reason } = change;
        let state = state.map_or("forgotten".into(), |state| state.to_string());
        let why = reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let before = match (previous, lasted) {
            (Some(previous), Some(lasted)) => {
                format!(", and was {previous} for {}", format_duration(Duration::from_secs(*lasted)))
            }
            (Some(previous), None) => format!(", and was {previous}"),
            (None, _) => String::new(),
        };
        self.say(printable(&format!("{id} is {state}{why}{before}")));
        if !self.prints_events {
            return Ok(true);
        }
        print(&json_line(&json!({
            "id": id, "state": state, "previous": previous, "since": since, "lasted": lasted,
            "reason": reason, "datacenter": self.datacenter,
        })))
    }

    fn say(&self, message: impl Display) {
        tell(format_args!("{}{message}", self.place()));
    }

    fn warn(&self, message: impl Display) {
        warn(format_args!("{}{message}", self.place()));
    }

    fn place(&self) -> String {
        self.datacenter.map(|name| format!("{name}: ")).unwrap_or_default()
    }
}
