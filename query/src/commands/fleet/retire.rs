//! `forget` and `evict`: take hosts out of the mine by hand, in the datacenter where they live.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_cli::{Failure, Kind, print, printable, unix_time};
use consul_mine_keeper::{self as keeper, Evicted, Forgotten, Home};
use consul_mine_layout::{HostId, State};
use consul_mine_read::{Datacenters, Mine};
use futures_util::future::join_all;

use super::patiently;
use crate::cli::warn;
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
type Outcomes = BTreeMap<HostId, &'static str>;

/// Hosts by the datacenter that has them. `None` is the nearest.
#[derive(Default)]
struct Placed {
    hosts: BTreeMap<Option<String>, BTreeSet<HostId>>,
    /// Those that have left copies behind in the nearest.
    moved: BTreeSet<HostId>,
    /// Why the rest are not among them.
    failures: Vec<Failure>,
}

pub async fn forget(mine: &Mine, ids: Vec<HostId>, form: Option<Form>) -> Result<(), Failure> {
    let form = checked(form)?;
    let (nearest, others) = datacenters(mine).await?;
    let Placed { hosts, mut failures, .. } =
        place(&nearest, &others, ids.into_iter().collect(), false).await?;
    let mut done = Outcomes::new();
    for (datacenter, ids) in hosts {
        let client = nearest.in_datacenter(datacenter.as_deref()).client;
        for (id, outcome) in keeper::forget(&client, &mine.prefix, &ids).await? {
            match verdict(outcome) {
                Ok(word) => _ = done.insert(id, word),
                Err(why) => failures
                    .push(Failure::new(Kind::No, format!("cannot forget {}: {why}", printable(id.as_str())))),
            }
        }
    }
    finish(&done, form, &failures)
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
    if list {
        return list_evicted(mine, form).await;
    }
    let (form, prefix) = (checked(form)?, &mine.prefix);
    let (nearest, others) = datacenters(mine).await?;
    let Placed { hosts, moved, failures } =
        place(&nearest, &others, ids.into_iter().collect(), !lift).await?;
    let mut done = Outcomes::new();
    for (datacenter, ids) in hosts {
        let client = nearest.in_datacenter(datacenter.as_deref()).client;
        if lift {
            done.extend(ids.iter().map(|id| (id.clone(), "not evicted")));
            done.extend(keeper::lift(&client, prefix, &ids).await?.into_iter().map(|id| (id, "lifted")));
            continue;
        }
        for (id, outcome) in keeper::evict(&client, prefix, &ids, unix_time()).await? {
            if outcome == Evicted::StillPublishing {
                let id = printable(id.as_str());
                warn(format_args!(
                    "the agent of {id} does not obey its eviction; stop it, or revoke its token"
                ));
            }
            done.insert(id, if outcome == Evicted::Now { "evicted" } else { "already evicted" });
        }
    }
    if !moved.is_empty() {
        keeper::forget(&nearest.client, prefix, &moved).await?;
    }
    finish(&done, form, &failures)
}

async fn list_evicted(mine: &Mine, form: Option<Form>) -> Result<(), Failure> {
    let (nearest, others) = datacenters(mine).await?;
    let list = async |mine: &Mine| patiently(mine, || keeper::evictions(&mine.client, &mine.prefix)).await;
    let mut evicted = list(&nearest).await?;
    for (other, listed) in others.iter().zip(join_all(others.iter().map(list)).await) {
        match listed {
            Ok(ids) => evicted.extend(ids),
            Err(failure) => warn(format_args!("the datacenter {} was left out: {failure}", name(other))),
        }
    }
    let table = || output::table(&["ID"], evicted.iter().map(|id| vec![id.to_string()]));
    print(&output::render_other(form.unwrap_or(Form::Json), &evicted, table)?).map(drop)
}

/// The nearest of the datacenters in which hosts are looked for, and the others. With none named, that is all.
async fn datacenters(mine: &Mine) -> Result<(Mine, Vec<Mine>), Failure> {
    let (local, mut others) = patiently(mine, || mine.client.local_and_other_datacenters()).await?;
    let mut nearest = None;
    if let Datacenters::Named(names) = &mine.datacenters {
        others = names.clone();
        if !others.remove(&local) {
            nearest = others.pop_first();
        }
    }
    let others = others.iter().map(|name| mine.in_datacenter(Some(name)));
    Ok((mine.in_datacenter(nearest.as_deref()), others.collect()))
}

/// This sits out an election. The work itself then runs once, since a second run could not tell what the first did.
///
/// With `follows_moves`, a host that has moved is placed where it runs, and otherwise where it left its copies.
async fn place(
    nearest: &Mine,
    others: &[Mine],
    ids: BTreeSet<HostId>,
    follows_moves: bool,
) -> Result<Placed, Failure> {
    let traces =
        async |mine: &Mine| patiently(mine, || keeper::traces(&mine.client, &mine.prefix, &ids)).await;
    let near = traces(nearest).await?;
    let is_settled = |id| near.get(id).is_some_and(|trace| trace.is_live || !follows_moves);
    let others = if ids.iter().all(is_settled) { &[] } else { others };
    let far: Vec<_> = others.iter().map(name).zip(join_all(others.iter().map(traces)).await).collect();
    let unasked = far.iter().find_map(|(name, traces)| Some((name, traces.as_ref().err()?)));

    let mut placed = Placed::default();
    for id in &ids {
        let known =
            far.iter().filter_map(|(name, traces)| Some((*name, traces.as_ref().ok()?.get(id)?))).collect();
        let shown = printable(id.as_str());
        let datacenter = match (Home::of(near.get(id), &known), unasked) {
            (Home::Nearest, Some((name, failure))) if !near.contains_key(id) => {
                let message = format!(
                    "{shown} may live in {name}, which cannot be asked: {failure}. If it does not, give --datacenter"
                );
                placed.failures.push(Failure::new(failure.kind, message));
                continue;
            }
            (Home::Unclear(names), _) => {
                let message = format!("there is a {shown} in {}. Give --datacenter", names.join(" and in "));
                placed.failures.push(Failure::new(Kind::Conflict, message));
                continue;
            }
            (Home::Other(name), _) => Some(name),
            (Home::MovedTo(name), _) if follows_moves => {
                placed.moved.insert(id.clone());
                Some(name)
            }
            _ => {
                for (name, _) in known.iter().filter(|(_, trace)| trace.is_live && follows_moves) {
                    warn(format_args!(
                        "another {shown} lives in {name}, and stays. To evict it, give --datacenter {name}"
                    ));
                }
                None
            }
        };
        placed.hosts.entry(datacenter.map(Into::into)).or_default().insert(id.clone());
    }
    Ok(placed)
}

fn name(mine: &Mine) -> &str {
    mine.client.datacenter().unwrap_or_default()
}

/// Prints what was done, and fails with the gravest of what was not.
fn finish(done: &Outcomes, form: Form, failures: &[Failure]) -> Result<(), Failure> {
    if !done.is_empty() {
        let rows = done.iter().map(|(id, word)| vec![id.to_string(), word.to_string()]);
        print(&output::render_other(form, done, || output::table(&["ID", "OUTCOME"], rows))?)?;
    }
    let messages: Vec<_> = failures.iter().map(|failure| failure.message.as_str()).collect();
    failures
        .iter()
        .map(|failure| failure.kind)
        .max()
        .map_or(Ok(()), |kind| Err(Failure::new(kind, messages.join("\n"))))
}

/// Refuses a form that cannot be printed, before anything is changed.
fn checked(form: Option<Form>) -> Result<Form, Failure> {
    let form = form.unwrap_or(Form::Json);
    output::render_other(form, &(), String::new).map(|_| form)
}
