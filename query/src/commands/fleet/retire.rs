//! `forget` and `evict`: take hosts out of the mine by hand.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_cli::{Failure, Kind, print, printable, unix_time};
use consul_mine_client::Error;
use consul_mine_keeper::{self as keeper, Evicted, Forgotten};
use consul_mine_layout::{HostId, State};
use consul_mine_read::Mine;

use crate::cli::{read_failure, warn};
use crate::output::{self, Form};

#[derive(Debug, clap::Args)]
pub struct Evict {
    /// The hosts' ids, which are not globs
    #[arg(value_name = "ID", required_unless_present = "list")]
    ids: Vec<HostId>,
    /// Let the hosts in again
    #[arg(long)]
    lift: bool,
    /// Print the ids of the evicted hosts, and change nothing
    #[arg(long, conflicts_with_all = ["ids", "lift"])]
    list: bool,
}

/// What was done about each host, in a word or two.
type Outcomes<'a> = BTreeMap<&'a HostId, &'static str>;

pub async fn forget(mine: &Mine, ids: Vec<HostId>, form: Option<Form>) -> Result<(), Failure> {
    let form = checked(form)?;
    wait_for_consul(mine).await?;
    let forgotten = keeper::forget(&mine.client, &mine.prefix, &ids.into_iter().collect()).await?;
    let (mut done, mut refusals) = (Outcomes::new(), Vec::new());
    for (id, outcome) in &forgotten {
        match verdict(*outcome) {
            Ok(word) => _ = done.insert(id, word),
            Err(why) => refusals.push(format!("cannot forget {}: {why}", printable(id.as_str()))),
        }
    }
    print_outcomes(&done, form)?;
    if refusals.is_empty() { Ok(()) } else { Err(Failure::new(Kind::No, refusals.join("\n"))) }
}

fn verdict(outcome: Forgotten) -> Result<&'static str, String> {
    match outcome {
        Forgotten::Erased => Ok("forgotten"),
        Forgotten::Swept => Ok("swept"),
        Forgotten::Refused(State::Evicted) => {
            Err("it is evicted, and only its mark is left. `consul-mine evict --lift` removes that".into())
        }
        Forgotten::Refused(state) => {
            Err(format!("it is {state}. Stop its agent first, or use `consul-mine evict`"))
        }
        Forgotten::Changed => Err("it came back or was erased just now. See `consul-mine presence`".into()),
        Forgotten::Unknown => Err("no such host is remembered. `consul-mine presence` lists them".into()),
    }
}

pub async fn evict(mine: &Mine, Evict { ids, lift, list }: Evict, form: Option<Form>) -> Result<(), Failure> {
    let (client, prefix) = (&mine.client, &mine.prefix);
    let ids: BTreeSet<_> = ids.into_iter().collect();
    if list {
        let evicted = patiently(mine, || keeper::evictions(client, prefix)).await?;
        let table = || output::table(&["ID"], evicted.iter().map(|id| vec![id.to_string()]));
        return print(&output::render_other(form.unwrap_or(Form::Json), &evicted, table)?).map(drop);
    }
    let form = checked(form)?;
    wait_for_consul(mine).await?;
    if lift {
        let lifted = keeper::lift(client, prefix, &ids).await?;
        let word = |id| if lifted.contains(id) { "lifted" } else { "not evicted" };
        return print_outcomes(&ids.iter().map(|id| (id, word(id))).collect(), form);
    }
    let evicted = keeper::evict(client, prefix, &ids, unix_time()).await?;
    for (id, _) in evicted.iter().filter(|(_, outcome)| **outcome == Evicted::StillPublishing) {
        let id = printable(id.as_str());
        warn(format_args!("the agent of {id} does not obey its eviction; stop it, or revoke its token"));
    }
    let word = |outcome| if outcome == Evicted::Now { "evicted" } else { "already evicted" };
    print_outcomes(&evicted.iter().map(|(id, outcome)| (id, word(*outcome))).collect(), form)
}

/// Sits out an election. The work itself runs once, since a second run could not tell what the first did.
async fn wait_for_consul(mine: &Mine) -> Result<(), Failure> {
    patiently(mine, || keeper::evictions(&mine.client, &mine.prefix)).await.map(drop)
}

async fn patiently<T, F: Future<Output = Result<T, Error>>>(
    mine: &Mine,
    attempt: impl Fn() -> F,
) -> Result<T, Failure> {
    mine.patiently(|| async { Ok(attempt().await?) }).await.map_err(read_failure)
}

/// Refuses a form that cannot be printed, before anything is changed.
fn checked(form: Option<Form>) -> Result<Form, Failure> {
    let form = form.unwrap_or(Form::Json);
    output::render_other(form, &(), String::new).map(|_| form)
}

fn print_outcomes(outcomes: &Outcomes, form: Form) -> Result<(), Failure> {
    if outcomes.is_empty() {
        return Ok(());
    }
    let rows = outcomes.iter().map(|(id, word)| vec![id.to_string(), word.to_string()]);
    print(&output::render_other(form, outcomes, || output::table(&["ID", "OUTCOME"], rows))?).map(drop)
}
