//! `explain`: each term of a target, the host's value for it, and the verdict.

mod function;

use consul_mine_cli::{Failure, Kind, format_time, print, printable};
use consul_mine_layout::{FunctionName, HostId, State};
use consul_mine_read::{Error, Host, KeepGrains, Query, States, Unjudged, Want, Warning, Why};
use consul_mine_target::{Doubt, Grains, Runaway, Target, Term, Test};
use function::FunctionFinding;
use serde::Serialize;
use serde_json::Value;

use super::presence::presence_of;
use crate::cli::{Context, read_failure, warn_all};
use crate::commands::tokens::has_granted_token;
use crate::output::{self, Form};

#[derive(Serialize)]
struct Explanation<'a> {
    alive: bool,
    /// Left out unless one was asked about, and the host has a record or a manifest.
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<FunctionFinding<'a>>,
    /// Whether a host that is down still has its token from `grant`. Left out where Consul cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    has_token: Option<bool>,
    id: &'a HostId,
    /// Whether the same query would find the host.
    matches: bool,
    reason: Option<String>,
    since: Option<u64>,
    /// `None` for a host that Consul does not know.
    state: Option<State>,
    terms: Vec<Finding<'a>>,
    /// Whether its grains match, whatever its state. `None` if there are none to go by.
    #[serde(skip)]
    grains_match: Option<bool>,
}

#[derive(Serialize)]
struct Finding<'a> {
    /// `id`, or the path of a grain.
    looks_at: &'a str,
    matches: bool,
    term: &'a str,
    /// Left out when the host has no such grain.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
    /// A grain that the host keeps out of Consul, and that could change `matches`.
    #[serde(skip_serializing_if = "Option::is_none")]
    withheld: Option<String>,
}

pub async fn run(
    context: &Context,
    target: &Target,
    id: &HostId,
    function: Option<&FunctionName>,
    states: States,
) -> Result<(), Failure> {
    let host = find(context, id, states).await?;
    let mut explanation = Explanation::of(id, host.as_ref());
    if let (Some(name), Some(host), Some(state)) = (function, &host, explanation.state) {
        explanation.function = FunctionFinding::of(name, host, state, states);
    }
    if explanation.state == Some(State::Down) {
        explanation.has_token = has_granted_token(&context.mine, id).await;
    }
    if let Some(host) = &host
        && let Some(grains) = host.parse_grains()
    {
        let withheld = host.withheld_grains();
        let findings = target.terms().iter().map(|term| examine(term, id, &grains, withheld));
        explanation.terms = findings.collect::<Result<_, _>>().map_err(Failure::usage)?;
        let grains_match = decide(target, id, &explanation.terms)?;
        explanation.grains_match = Some(grains_match);
        explanation.matches = grains_match && (states != States::Up || explanation.state == Some(State::Up));
        explanation.matches &=
            function.is_none() || explanation.function.as_ref().is_some_and(|own| own.has_value);
    } else if explanation.state == Some(State::Up) {
        let fault = "its grains are missing or corrupt; its agent repairs them within a minute";
        return Err(Failure::new(Kind::No, format!("{} is alive, but {fault}", printable(id.as_str()))));
    }
    let form = context.common.out.unwrap_or(Form::Table);
    print(&output::render_other(form, &explanation, || explanation.text(host.as_ref()))?)?;
    explanation.verdict()
}

/// The host in whatever state it is, with its grains if it has any.
async fn find(context: &Context, id: &HostId, states: States) -> Result<Option<Host>, Failure> {
    let look = async |states, grains| {
        let want = Want { grains, records: true, ..Want::default() };
        let found = context.read(&Query { states, ..Query::new(Target::only(id.as_str()), want) }).await?;
        Ok::<_, Failure>((found.hosts.into_iter().next().map(|(_, host)| host), found.warnings))
    };
    let (mut host, warnings) = look(states, KeepGrains::All).await?;
    let faults = warnings.into_iter().filter(|warning| !matches!(warning, Warning::NotThere { .. }));
    warn_all(&faults.collect::<Vec<_>>());
    if host.is_some() {
        return Ok(host);
    }
    for grains in [KeepGrains::All, KeepGrains::None] {
        if host.is_none() {
            (host, _) = look(States::All, grains).await?;
        }
    }
    // It is up and the query missed it, so these grains are a copy, which that query does not read.
    if let Some(host) = host.as_mut().filter(|host| presence_of(host).state == State::Up) {
        host.grains = None;
    }
    Ok(host)
}

/// Fails as a query would, if the verdict turns on a withheld grain.
fn decide(target: &Target, id: &HostId, terms: &[Finding]) -> Result<bool, Failure> {
    let known = |term: usize| terms[term].withheld.clone().map_or(Ok(terms[term].matches), Err);
    let unjudged = |path| Unjudged { id: id.clone(), why: Why::Withheld { path } };
    target.decide(&known).map_err(|path| read_failure(Error::Unjudged(unjudged(path))))
}

fn examine<'a>(
    term: &'a Term,
    id: &HostId,
    grains: &Grains,
    withheld: &[String],
) -> Result<Finding<'a>, Runaway> {
    let (looks_at, value) = match &term.test {
        Test::Id(_) => ("id", Some(id.as_str().into())),
        Test::ForMaster => ("the Salt master", None),
        Test::Subnet(subnet) => (subnet.grain(), grains.get(subnet.grain()).cloned()),
        Test::Grain(test) => match (test.subject(grains), test.grain()) {
            (Some((path, value)), _) => (path, Some(value.clone())),
            (None, Some(grain)) => (grain, None),
            (None, None) => ("*", Some("any grain".into())),
        },
    };
    let withheld = match term.test.judge(id.as_str(), grains, withheld) {
        Err(Doubt::Withheld(path)) => Some(path),
        _ => None,
    };
    Ok(Finding {
        looks_at,
        matches: term.test.matches(id.as_str(), grains)?,
        term: &term.text,
        value,
        withheld,
    })
}

impl<'a> Explanation<'a> {
    fn of(id: &'a HostId, host: Option<&Host>) -> Self {
        let presence = host.map(presence_of);
        let state = presence.as_ref().map(|presence| presence.state);
        Self {
            alive: matches!(state, Some(State::Up | State::Drained | State::Unready)),
            function: None,
            has_token: None,
            id,
            matches: false,
            since: presence.as_ref().and_then(|presence| presence.since),
            reason: presence.and_then(|presence| presence.reason),
            state,
            terms: Vec::new(),
            grains_match: None,
        }
    }

    fn verdict(&self) -> Result<(), Failure> {
        let advice = match (self.state, self.grains_match) {
            _ if self.matches => return Ok(()),
            (None, _) => {
                "check the id with `consul-mine hosts`, and run `consul-mine-agent status` on that host"
            }
            (Some(State::Evicted), _) => "accept its Salt key again, or run `consul-mine evict --lift`",
            (Some(State::Up), Some(true)) => "it matches, but has no value for the function",
            (_, Some(true)) => "only a query with --include-down finds it",
            (_, Some(false)) => "no match",
            (_, None) => "it has no copy of its grains, so no query finds it",
        };
        Err(Failure::new(Kind::No, advice))
    }

    fn text(&self, host: Option<&Host>) -> String {
        let id = printable(self.id.as_str());
        let Some(state) = self.state else {
            return format!("{id} is not alive: no session holds its keys\n");
        };
        let mut text = String::new();
        if let Some(grains_match) = self.grains_match {
            let table =
                output::table(&["TERM", "MATCH", "HOST'S VALUE"], self.terms.iter().map(Finding::row));
            let verdict = if grains_match { "matches" } else { "does not match" };
            text += &format!("{table}\n{id} {verdict} the target\n");
        }
        if state != State::Up || self.reason.is_some() {
            let since = self.since.map(|since| format!(" since {}", format_time(since))).unwrap_or_default();
            let reason = self.reason.as_ref().map(|why| format!(": {}", printable(why))).unwrap_or_default();
            text += &format!("{id} is {state}{since}{reason}\n");
        }
        text += match self.has_token {
            Some(true) => "its token still works, so the host or its agent is dead, or cut off from Consul\n",
            Some(false) => {
                "it has no token from `grant`. If that was revoked, the host may still be running: \
                 `salt-run consul_mine.grant` gives it a new one\n"
            }
            None => "",
        };
        if let Some(function) = &self.function {
            return text + &function.text();
        }
        for (name, health) in host.and_then(Host::functions).into_iter().flatten() {
            if let Some(since) = health.failing_since {
                let (name, since) = (printable(name.as_str()), format_time(since));
                let cause = if health.denied { ": its token may not write it" } else { "" };
                text += &format!("its {name} has been failing since {since}{cause}\n");
            }
        }
        text
    }
}

impl Finding<'_> {
    fn row(&self) -> Vec<String> {
        if let Some(path) = &self.withheld {
            return vec![self.term.to_owned(), "?".into(), format!("{path} is kept out of Consul")];
        }
        let value =
            self.value.as_ref().map_or("is not set".into(), |value| format!("= {}", output::cell(value)));
        let verdict = if self.matches { "yes" } else { "no" };
        vec![self.term.to_owned(), verdict.into(), format!("{} {value}", self.looks_at)]
    }
}
