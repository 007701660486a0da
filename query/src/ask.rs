//! `get`, `hosts` and `grains`: one answer, or a failure that says what to do.

use std::pin::pin;
use std::time::Duration;

use consul_mine_cli::{Failure, Kind, print};
use consul_mine_layout::FunctionName;
use consul_mine_target::{Target, Test};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout, timeout_at};

use crate::answer::Answer;
use crate::follow::follow;
use crate::mine::Mine;
use crate::read::Want;
use crate::request::Request;
use crate::{output, warn_all};

/// The query has failed already, and finding out why is a courtesy.
const HINT_PATIENCE: Duration = Duration::from_secs(2);

pub async fn run(mine: &Mine, request: &Request, wait: Option<Duration>) -> Result<(), Failure> {
    let answer = match wait {
        Some(wait) => wait_for_enough(mine, request, wait).await?,
        None => Answer::new(request, mine.read(&request.target, &request.want).await?),
    };
    warn_all(&answer.warnings);
    if answer.is_enough() {
        print(&output::render(&answer, request.style))?;
        // The process is about to end, which frees a fleet's values faster than dropping them does.
        std::mem::forget(answer);
        return Ok(());
    }
    let count = format!("found {} host(s), fewer than --min-hosts {}", answer.hosts.len(), request.min_hosts);
    let hint = timeout(HINT_PATIENCE.min(mine.timeout), hint(mine, &answer)).await.ok().flatten();
    Err(Failure::new(Kind::TooFew, hint.map_or(count.clone(), |hint| format!("{count}: {hint}"))))
}

/// The first answer with enough hosts, or else the last outcome when the time is up.
async fn wait_for_enough<'a>(
    mine: &'a Mine,
    request: &'a Request,
    wait: Duration,
) -> Result<Answer<'a>, Failure> {
    let deadline = Instant::now() + wait;
    let mut updates = pin!(follow(mine, request));
    let mut last = updates.next().await.expect("updates never end").answer;
    loop {
        let is_final =
            last.as_ref().map_or_else(|failure| failure.kind != Kind::Unavailable, Answer::is_enough);
        if is_final {
            return last;
        }
        match timeout_at(deadline, updates.next()).await {
            Ok(Some(update)) => last = update.answer,
            _ => return last,
        }
    }
}

/// Says whether it was the target or the function that came up short.
async fn hint(mine: &Mine, answer: &Answer<'_>) -> Option<String> {
    let functions = &answer.request.want.functions;
    if functions.is_empty() {
        return (answer.hosts.is_empty() && answer.warnings.is_empty())
            .then(|| no_match(&answer.request.target));
    }
    let matching =
        mine.read(&answer.request.target, &Want { records: true, ..Want::default() }).await.ok()?.hosts;
    if matching.is_empty() {
        return Some(no_match(&answer.request.target));
    }
    let names = functions.iter().map(FunctionName::as_str).collect::<Vec<_>>().join(" or ");
    let records = || matching.iter().filter_map(|(_, host)| host.record.as_deref());
    let published = || records().flat_map(|record| record.functions.keys());
    let mut hint = format!("{} live host(s) match the target", matching.len());
    if published().any(|name| functions.contains(name)) {
        if matching.len() > answer.hosts.len() {
            hint += &format!(
                ", but not all have a value for {names}. `consul-mine hosts --out table` shows what is failing"
            );
        }
        return Some(hint);
    }
    hint += &format!(", but none publishes {names}. ");
    let nearest =
        published().min_by_key(|name| strsim::damerau_levenshtein(name.as_str(), functions[0].as_str()));
    Some(
        hint + &nearest.map_or("They publish no function".into(), |name| {
            format!("The nearest name that they publish is {name}")
        }),
    )
}

fn no_match(target: &Target) -> String {
    let advice = match target.terms() {
        // A colon is rare in an id, but a regular expression may have one in `(?:`.
        [term] if matches!(term.test, Test::Id(_)) && term.text.replace("(?:", "").contains(':') => {
            "It was matched against ids: a grain needs -G, and a compound -C"
        }
        _ => "`consul-mine hosts` lists the live ones, and `consul-mine explain` says why one does not match",
    };
    format!("no live host matches the target. {advice}")
}
