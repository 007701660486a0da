//! Why an answer has too few hosts: the target, the hosts' state, or the function.

use std::collections::BTreeMap;
use std::time::Duration;

use consul_mine_layout::{FunctionName, HostId};
use consul_mine_read::{Host, Mine, Query, States, Want};
use consul_mine_target::{Target, Term, Test};
use tokio::time::timeout;

use crate::answer::Answer;

/// The query has failed already, and finding out why is a courtesy.
const PATIENCE: Duration = Duration::from_secs(2);
const AWAY: &str = "that are drained, unready, stopped or down do. `consul-mine presence` shows them, and \
                    --include-down takes them in";

pub async fn why_too_few(mine: &Mine, query: &Query, answer: &Answer) -> Option<String> {
    timeout(PATIENCE.min(mine.timeout), investigate(mine, query, answer)).await.ok().flatten()
}

async fn investigate(mine: &Mine, query: &Query, answer: &Answer) -> Option<String> {
    let matching = async |states| {
        let want = Want { records: true, ..Want::default() };
        let found = mine.read(&Query { states, ..Query::new(query.target.clone(), want) }).await;
        found.ok().map(|found| found.hosts)
    };
    let hosts = matching(query.states).await?;
    let kind = if query.states == States::Up { "live" } else { "known" };
    if !hosts.is_empty() {
        let has_function = |(_, host): &&(HostId, Host)| publishes_any(host, &answer.functions);
        if query.states == States::Up
            && !answer.functions.is_empty()
            && !hosts.iter().any(|host| has_function(&host))
            && let Some(known) = matching(States::IncludeDown).await
            && let away @ 1.. = known.iter().filter(has_function).count()
        {
            return Some(format!("no live host that matches publishes it, but {away} {AWAY}"));
        }
        return (!answer.functions.is_empty())
            .then(|| format!("{} {kind} host(s) match the target{}", hosts.len(), lacking(&hosts, answer)));
    }
    if query.states == States::Up
        && let Some(out @ 1..) = matching(States::IncludeDown).await.map(|hosts| hosts.len())
    {
        return Some(format!("no live host matches the target, but {out} {AWAY}"));
    }
    if mine.is_empty().await == Ok(true) {
        return Some(format!(
            "no {kind} host matches the target, and the mine under {} has no host at all. Check that agents run, \
             and --prefix. If Consul has just lost its data, they are back in seconds",
            mine.prefix.root()
        ));
    }
    Some(format!("no {kind} host matches the target. {}", advice_on(&query.target)))
}

fn publishes_any(host: &Host, names: &[FunctionName]) -> bool {
    host.functions().is_some_and(|own| names.iter().any(|name| own.contains_key(name)))
}

/// What the hosts that match lack, as the end of a sentence.
fn lacking(matching: &[(HostId, Host)], answer: &Answer) -> String {
    let published = matching.iter().filter_map(|(_, host)| host.functions()).flat_map(BTreeMap::keys);
    let names = answer.functions.iter().map(FunctionName::as_str).collect::<Vec<_>>().join(" or ");
    if matching.len() <= answer.hosts.len() {
        return String::new();
    }
    if matching.iter().any(|(_, host)| publishes_any(host, &answer.functions)) {
        return format!(
            ", but not all have a value for {names}. `consul-mine hosts --out table` shows what is failing"
        );
    }
    let distance =
        |name: &&FunctionName| strsim::damerau_levenshtein(name.as_str(), answer.functions[0].as_str());
    match published.min_by_key(distance) {
        Some(name) => format!(", but none publishes {names}. The nearest name that they publish is {name}"),
        None => format!(", but none publishes {names}. They publish no function"),
    }
}

fn advice_on(target: &Target) -> &'static str {
    // A colon is rare in an id, but a regular expression may have one in `(?:`.
    let looks_like_grain =
        |term: &Term| matches!(term.test, Test::Id(_)) && term.text.replace("(?:", "").contains(':');
    match target.terms() {
        [term] if looks_like_grain(term) => "It was matched against ids: a grain needs -G, and a compound -C",
        terms if terms.iter().any(looks_like_grain) => {
            "A term with a colon was matched against ids: a grain needs G@"
        }
        _ => "`consul-mine hosts` lists the live ones, and `consul-mine explain` says why one does not match",
    }
}
