//! Says what is wrong with a mine, and how to mend it. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use consul_mine_cli::printable;
use consul_mine_client::SessionInfo;
use consul_mine_keeper::Fleet;
use consul_mine_layout::{HostId, Prefix, SHARED_NODE, State, own_node};
use consul_mine_read::some_of;
use serde::Serialize;

use super::survey::Survey;

#[derive(Serialize)]
pub struct Check {
    check: &'static str,
    pub finding: String,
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

    /// For what an operator should know of, and is no fault of the mine.
    fn only_a_note(self) -> Self {
        Self { ok: true, ..self }
    }

    pub fn text(&self) -> String {
        let verdict = match (self.ok, &self.fix) {
            (true, None) => "ok",
            (true, Some(_)) => "note",
            (false, _) => "PROBLEM",
        };
        let fix = self.fix.as_ref().map(|fix| format!("{:21}fix: {}\n", "", printable(fix)));
        format!("{verdict:7}  {:10}  {}\n{}", self.check, printable(&self.finding), fix.unwrap_or_default())
    }
}

/// All that was read of one datacenter's mine.
pub struct Examined {
    pub survey: Survey,
    pub fleet: Fleet,
    pub leftovers: Vec<String>,
    /// Those that the token may read.
    pub sessions: Vec<SessionInfo>,
}

impl Examined {
    pub fn checks(&self, prefix: &Prefix, now: u64) -> Vec<Check> {
        let Self { survey, fleet, leftovers, sessions } = self;
        vec![
            hosts(fleet, prefix),
            listed(
                "down",
                "dead host(s)",
                fleet.hosts_in(State::Down),
                "`consul-mine presence --out table` lists all; `consul-mine forget ID` erases one that is gone for good",
            )
            .only_a_note(),
            listed(
                "sessions",
                "key(s) with no session",
                &survey.unheld,
                "readers ignore them, and they never expire: `consul kv delete` each",
            ),
            nodes(fleet, sessions, prefix),
            listed(
                "values",
                "unreadable key(s)",
                &survey.corrupt,
                "a running agent repairs its keys within a minute; if it recurs, find what else writes there",
            ),
            listed(
                "grains",
                "host(s) that fail queries by a grain which others publish",
                fleet.withholding().map(|(id, path)| format!("{id} withholds `{path}`")),
                "if it is no secret, list it in `public_grains` on that host: under `consul_mine:` in the minion's \
                 config or pillar, or in agent.yaml. Otherwise leave the host out of such targets by its id",
            ),
            listed(
                "index",
                "unindexed host(s)",
                &survey.unindexed,
                "they slow every grain query: renew their tokens' rules with `consul-mine-agent policy host`, or give them fewer grains",
            ),
            listed(
                "functions",
                "failing function(s)",
                &survey.failing,
                "`consul-mine-agent status` on that host gives the cause",
            ),
            upgrade(fleet),
            listed(
                "keeper",
                "host(s) that a keeper should have forgotten",
                fleet.overdue(now),
                "the keeper has stopped or is stuck, and its log says why; `consul-mine forget ID` erases them now",
            ),
            listed(
                "leftovers",
                "leftover key(s)",
                leftovers,
                "readers ignore them: `consul-mine forget ID` sweeps them up, and so does a keeper",
            ),
            listed(
                "evictions",
                "evicted host(s) still publishing",
                fleet.live_ids().filter(|id| fleet.state(id) == Some(State::Evicted)),
                "its agent is too old to obey, or may not read its mark: stop it, or revoke its token",
            ),
            versions(survey),
            listed("format", "host(s) with a newer format", &survey.newer, "upgrade consul-mine here"),
        ]
    }
}

/// `homes` has the datacenters in which each id is live.
pub fn ids(homes: &BTreeMap<HostId, Vec<String>>, unasked: &[String]) -> Check {
    let shared = homes.iter().filter(|(_, names)| names.len() > 1);
    let mut check = listed(
        "ids",
        "id(s) live in several datacenters",
        shared.map(|(id, names)| format!("{id} in {}", names.join(" and "))),
        "a query over those datacenters fails on them: give each host an id of its own, or ask one datacenter \
         at a time, as `doctor --datacenter NAME` does",
    );
    if !unasked.is_empty() {
        check.finding += &format!("; could not ask {}", unasked.join(", "));
    }
    check
}

/// A host that is out or down is part of a fleet's life, and no fault of the mine.
fn hosts(fleet: &Fleet, prefix: &Prefix) -> Check {
    let counts = State::ALL.map(|state| (state, fleet.hosts_in(state).count()));
    let others = counts.into_iter().filter(|(state, count)| *state != State::Up && *count > 0);
    let others: Vec<_> = others.map(|(state, count)| format!("{count} {state}")).collect();
    let others = if others.is_empty() { String::new() } else { format!("; {}", others.join(", ")) };
    match fleet.live_ids().len() {
        0 => Check::problem(
            "hosts",
            format!("no live host under {}{others}", prefix.root()),
            "start an agent, or check --prefix",
        ),
        alive => Check::ok("hosts", format!("{alive} alive{others}")),
    }
}

/// Only a note, since `session_node` may name a node that no Consul agent owns.
fn nodes(fleet: &Fleet, sessions: &[SessionInfo], prefix: &Prefix) -> Check {
    if sessions.is_empty() {
        return Check::ok("nodes", "no session that the token may read");
    }
    let nodes: BTreeMap<_, _> = sessions.iter().map(|session| (&session.name, &session.node)).collect();
    let elsewhere = fleet.live_ids().filter_map(|id| {
        let node = nodes.get(&prefix.session_name(id))?;
        let is_ours = [SHARED_NODE, &own_node(id)].iter().any(|ours| node.eq_ignore_ascii_case(ours));
        (!is_ours).then(|| format!("{id} on {node}"))
    });
    let fix = "such a host drops out when the Consul agent of that node leaves; `consul-mine-agent status` on the \
               host names the rule that its token lacks";
    listed("nodes", "session(s) on a node that is not ours", elsewhere, fix).only_a_note()
}

/// Only a note while all that has stopped is what nobody chose to publish.
fn upgrade(fleet: &Fleet) -> Check {
    let at_fault: BTreeSet<_> = fleet.publishing_less().collect();
    let mut hosts: Vec<_> = fleet.no_longer_published().collect();
    // Only the first few are named.
    hosts.sort_by_key(|(id, _)| !at_fault.contains(id));

    let mut steps = Vec::new();
    if hosts.iter().any(|(_, lost)| !lost.functions.is_empty()) {
        steps.push(
            "for a minion's function, install the Salt extension and set `consul_mine: {mode: mirror}`, or define it \
             in agent.yaml; for a value that stays with the master and is no secret, add '!NAME' to `master_only`"
                .to_owned(),
        );
    }
    let grains: BTreeSet<_> = hosts.iter().flat_map(|(_, lost)| &lost.grains).collect();
    if !grains.is_empty() {
        steps.push(format!(
            "list the grains that you need, and that are no secret, in `public_grains`, under `consul_mine:` or in \
             agent.yaml: {}",
            some_of(&Vec::from_iter(grains))
        ));
    }
    steps.push("`consul-mine-agent status` on the host has the whole list, with each step".into());

    let hosts = hosts.iter().map(|(id, lost)| {
        let parts = [("functions", &lost.functions), ("grains", &lost.grains)];
        let parts = parts.iter().filter(|(_, names)| !names.is_empty());
        let parts: Vec<_> = parts.map(|(sort, names)| format!("{sort} {}", some_of(names))).collect();
        format!("{id} ({})", parts.join("; "))
    });
    let check = listed("upgrade", "host(s) that stopped publishing something", hosts, &steps.join(". "));
    if at_fault.is_empty() { check.only_a_note() } else { check }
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
fn listed(name: &'static str, what: &str, items: impl IntoIterator<Item = impl Display>, fix: &str) -> Check {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.len() {
        0 => Check::ok(name, format!("no {}", what.replace("(s)", "s"))),
        count => Check::problem(name, format!("{count} {what}: {}", some_of(&items)), fix),
    }
}
