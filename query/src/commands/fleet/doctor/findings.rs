//! Says what is wrong with a surveyed mine, and how to mend it. No I/O.

use consul_mine_cli::printable;
use consul_mine_layout::{Prefix, State};
use serde::Serialize;

use super::survey::Survey;

/// How many examples a finding names.
const EXAMPLES: usize = 5;

#[derive(Serialize)]
pub struct Check {
    check: &'static str,
    finding: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    pub ok: bool,
}

impl Check {
    pub fn ok(check: &'static str, finding: impl Into<String>) -> Self {
        Self { check, finding: finding.into(), fix: None, ok: true }
    }

    pub fn problem(check: &'static str, finding: impl Into<String>, fix: &str) -> Self {
        Self { check, finding: finding.into(), fix: Some(fix.into()), ok: false }
    }

    pub fn text(&self) -> String {
        let line = format!(
            "{:7}  {:10}  {}\n",
            if self.ok { "ok" } else { "PROBLEM" },
            self.check,
            printable(&self.finding)
        );
        line + &self.fix.as_ref().map(|fix| format!("{:21}fix: {fix}\n", "")).unwrap_or_default()
    }
}

pub fn checks(survey: &Survey, leftovers: &[String], prefix: &Prefix) -> Vec<Check> {
    vec![
        hosts(survey, prefix),
        listed(
            "sessions",
            "key(s) with no session",
            survey.unheld.iter(),
            "readers ignore them, and they never expire: `consul kv delete` each",
        ),
        listed(
            "values",
            "unreadable key(s)",
            survey.corrupt.iter(),
            "a running agent repairs its keys within a minute; if it recurs, find what else writes there",
        ),
        listed(
            "index",
            "unindexed host(s)",
            survey.unindexed.iter(),
            "they slow every grain query: renew their tokens' rules with `consul-mine-agent policy host`, or give them fewer grains",
        ),
        listed(
            "functions",
            "failing function(s)",
            survey.failing.iter(),
            "`consul-mine-agent status` on that host gives the cause",
        ),
        listed(
            "leftovers",
            "leftover key(s)",
            leftovers.iter(),
            "readers ignore them: `consul-mine forget ID` sweeps them up, and so does a keeper",
        ),
        listed(
            "evictions",
            "evicted host(s) still publishing",
            survey.evicted_yet_alive.iter(),
            "its agent is too old to obey, or may not read its mark: stop it, or revoke its token",
        ),
        versions(survey),
        listed("format", "host(s) with a newer format", survey.newer.iter(), "upgrade consul-mine here"),
    ]
}

/// A host that is out or down is part of a fleet's life, and no fault of the mine.
fn hosts(survey: &Survey, prefix: &Prefix) -> Check {
    let count = |state| survey.states.values().filter(|own| **own == state).count();
    let others = State::ALL.into_iter().filter(|state| *state != State::Up && count(*state) > 0);
    let others: Vec<_> = others.map(|state| format!("{} {state}", count(state))).collect();
    let others = if others.is_empty() { String::new() } else { format!("; {}", others.join(", ")) };
    match survey.alive {
        0 => Check::problem(
            "hosts",
            format!("no live host under {}{others}", prefix.root()),
            "start an agent, or check --prefix",
        ),
        alive => Check::ok("hosts", format!("{alive} alive{others}")),
    }
}

fn versions(survey: &Survey) -> Check {
    let versions: Vec<_> =
        survey.versions.iter().map(|(version, hosts)| format!("{version} on {hosts} host(s)")).collect();
    match versions.as_slice() {
        [] => Check::ok("versions", "none to compare"),
        [only] => Check::ok("versions", only),
        _ => Check::problem(
            "versions",
            format!("mixed: {}", versions.join(", ")),
            "finish the upgrade; `consul-mine hosts --out table` shows who runs what",
        ),
    }
}

/// A check that passes if there is nothing to list.
fn listed<'a>(
    name: &'static str,
    what: &str,
    items: impl ExactSizeIterator<Item = &'a String>,
    fix: &str,
) -> Check {
    let count = items.len();
    if count == 0 {
        return Check::ok(name, format!("no {}", what.replace("(s)", "s")));
    }
    let examples: Vec<_> =
        items.take(EXAMPLES).map(String::as_str).chain((count > EXAMPLES).then_some("...")).collect();
    Check::problem(name, format!("{count} {what}: {}", examples.join(", ")), fix)
}
