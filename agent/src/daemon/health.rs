//! Judges the agent's health from the host and the publisher's report. No I/O.

use consul_mine_cli::{Failure, Kind, format_time, unix_time};
use consul_mine_layout::{Column, FunctionName, HostId, NoLongerPublished, OutState, SHARED_NODE, policy};
use consul_mine_publish::{Content, Publication, Report};

use super::destination::Connection;
use super::service::Service;
use super::troubles::Troubles;
use crate::control::{FunctionStatus, RunStatus, State, Status};
use crate::host::{Host, REPORT_VERSION};

/// All that the agent's health is judged from.
pub struct Health<'a> {
    pub host: &'a Host,
    pub report: &'a Report,
    pub service: &'a Service,
    pub troubles: &'a Troubles,
    pub connection: &'a Connection,
}

pub fn duplicate(id: &HostId) -> String {
    format!(
        "the id {id} is held by another session: a live host with the same id, or a dead one that has yet to \
         expire. This agent takes over when that session ends"
    )
}

pub fn evicted(id: &HostId) -> String {
    format!(
        "{id} is evicted, as when its Salt key is deleted. It returns when the key is accepted again, or after \
         `consul-mine evict --lift`"
    )
}

/// Why the host stays out of the mine for want of grains.
pub fn missing_grains(host: &Host) -> Option<String> {
    if host.awaits_salt() {
        return Some("it is a Salt minion, and publishes nothing until Salt has given its grains".into());
    }
    let missing = host.missing_grains();
    (!missing.is_empty())
        .then(|| format!("require_grains holds it back until it has: {}", missing.join(", ")))
}

/// What keeps the whole host out of the mine, or out of date in it.
pub fn obstacle(host: &Host, report: &Report) -> Option<Failure> {
    if let Some(missing) = missing_grains(host) {
        return Some(Failure::new(Kind::No, missing));
    }
    match (report.state(), report.error()) {
        (Publication::Evicted, Some(error)) => {
            let (id, step) = (host.id(), "It needs a new token, as from `salt-run consul_mine.grant`");
            let cause = format!("{id} was evicted, and cannot see whether it still is: {error}");
            Some(Failure::new(Kind::Denied, format!("{cause}. {step}")))
        }
        (Publication::Evicted, _) if report.eviction_undone => {
            let (id, cause) = (host.id(), "Consul has lost its mark, as in a restore");
            let step = format!("To bring it back, `consul-mine evict {id}` and then lift that");
            Some(Failure::new(Kind::No, format!("{id} is evicted, though {cause}. {step}")))
        }
        (Publication::Evicted, _) => Some(Failure::new(Kind::No, evicted(host.id()))),
        (_, Some(error)) => Some(error.clone().into()),
        (Publication::Duplicate, None) => Some(Failure::new(Kind::No, duplicate(host.id()))),
        (Publication::Published | Publication::Unpublished, None) => None,
    }
}

/// What is wrong with one function, if anything.
pub fn function_problem(host: &Host, report: &Report, name: &FunctionName) -> Option<Failure> {
    if is_denied(report, name) {
        let id = host.id();
        let message = format!(
            "Consul denied the token for writing {name} of {id}; see `consul-mine-agent policy host --function`"
        );
        return Some(Failure::new(Kind::Denied, message));
    }
    let failing = host.failing(name)?;
    let message = format!("{name} has been failing since {}: {}", format_time(failing.since), failing.cause);
    Some(Failure::new(Kind::No, message))
}

fn is_denied(report: &Report, name: &FunctionName) -> bool {
    [Column::Data(name.clone()), Column::Restricted(name.clone())]
        .iter()
        .any(|key| report.denied.contains(key))
}

impl Health<'_> {
    pub fn status(&self) -> Status {
        let Self { host, report, .. } = self;
        let mut status = Status {
            id: host.id().clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            consul: self.connection.client.address().into(),
            published: report.state() == Publication::Published,
            functions: Default::default(),
            problems: self.host_problems(),
            notices: self.notices(),
            state: self.state(),
            drain: host.saved().drain.clone(),
            ready: self.service.status(),
            remember: host.merged().desired.remember == consul_mine_layout::Remember::Always,
            withheld_grains: host.merged().grains.withheld.clone(),
            runs: Default::default(),
            missing_rules: report.missing_rules.clone(),
            report_version: REPORT_VERSION,
            private_grains: host.merged().grains.private.clone(),
            settled: host.is_settled(),
            waiting_for_report: host.merged().waiting.clone(),
            no_longer_published: host.no_longer_published(unix_time()),
            session_node: report.session_node.clone(),
        };
        for (name, function) in host.published() {
            let health = self.function_status(&name, &function.content);
            status.problems.extend(function_problem(host, report, &name));
            if health == FunctionStatus::Pending {
                status.problems.push(Failure::new(Kind::No, format!("{name} is still in its first run")));
            }
            if let Some((source, times)) = host.provenance(&name) {
                let run = RunStatus { source, last_run: times.last_run, last_change: times.last_change };
                status.runs.insert(name.clone(), run);
            }
            status.functions.insert(name, health);
        }
        status
    }

    fn state(&self) -> Option<State> {
        match (self.report.state(), self.service.out(self.host.saved().drain.as_ref())) {
            (Publication::Evicted, _) => Some(State::Evicted),
            (Publication::Unpublished | Publication::Duplicate, _) => None,
            (Publication::Published, None) => Some(State::Up),
            (Publication::Published, Some(out)) if out.state == OutState::Drained => Some(State::Drained),
            (Publication::Published, Some(_)) => Some(State::Unready),
        }
    }

    fn function_status(&self, name: &FunctionName, content: &Content) -> FunctionStatus {
        match (content, self.host.failing(name)) {
            _ if is_denied(self.report, name) => FunctionStatus::Denied,
            (_, Some(failing)) => FunctionStatus::Failing(failing.clone()),
            (Content::Value(_), None) => FunctionStatus::Ok,
            (Content::Restricted, None) => FunctionStatus::Restricted,
            (Content::Pending | Content::NoValue, None) => FunctionStatus::Pending,
        }
    }

    fn host_problems(&self) -> Vec<Failure> {
        let mut problems = match obstacle(self.host, self.report) {
            Some(obstacle) => vec![obstacle],
            None if self.report.state() == Publication::Published => Vec::new(),
            None => vec![Failure::new(Kind::No, "it is still starting")],
        };
        // A drained host is often unready on purpose.
        let unready = self.unreadiness().filter(|_| self.host.saved().drain.is_none());
        for message in self.troubles.problems().cloned().chain(unready).chain(self.host.crowding()) {
            let problem = Failure::new(Kind::No, message);
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        problems
    }

    fn unreadiness(&self) -> Option<String> {
        let (since, reason) = self.service.unreadiness()?;
        Some(format!("it has not been ready since {}: {reason}", format_time(since)))
    }

    fn notices(&self) -> Vec<String> {
        let host = self.host;
        let mut notices: Vec<_> = self.troubles.notices().cloned().chain(host.waiting_notice()).collect();
        if host.saved().drain.is_some() {
            notices.extend(self.unreadiness());
        }
        for name in &host.merged().outdated {
            notices.push(format!(
                "the minion reported {name} as it was before an edit of its config, so the edit stands"
            ));
        }
        for name in host.config().ready.iter().flat_map(|ready| &ready.functions) {
            if host.provenance(name).is_none() {
                notices.push(format!("ready.functions has {name}, which this host does not publish"));
            }
        }
        notices
    }
}

/// The step that brings back each thing that an upgrade has stopped publishing.
pub fn upgrade_notices(host: &Host) -> impl Iterator<Item = String> {
    let NoLongerPublished { functions, grains } = host.no_longer_published(unix_time());
    let functions = (!functions.is_empty()).then(|| {
        format!(
            "since the upgrade it no longer publishes {}. Define each in the minion's mine_functions and set \
             consul_mine:mode to mirror or consul, or define it in agent.yaml. One that is restricted needs \
             '!NAME' in consul_mine:master_only",
            functions.join(", ")
        )
    });
    let grains = (!grains.is_empty()).then(|| {
        let names = grains.join(", ");
        format!(
            "since the upgrade it no longer publishes the grains {names}. Add `public_grains: [{names}]` to \
             agent.yaml, less any secret. A host that is no minion needs them in grains or grains_file"
        )
    });
    functions.into_iter().chain(grains)
}

/// What the host does without, for want of ACL rules.
pub fn token_notices(report: &Report) -> Vec<String> {
    let mut notices = Vec::from_iter(crate::control::lack_of_copies(&report.missing_rules));
    if report.denied.iter().any(|column| matches!(column, Column::Index(_))) {
        let cost = "it is unindexed: found as ever, but more slowly";
        notices.push(format!("the token may not write this host's index keys, so {cost}"));
    }
    if !report.node_rules.is_empty() {
        notices.push(format!(
            "its session is on the Consul client's node, so it drops out whenever that client leaves. Add to \
             the token's policy: {}; or, if all agents share that token: {}",
            report.node_rules.join(" "),
            policy::node(SHARED_NODE).trim().replace('\n', " ")
        ));
    }
    if report.hints_denied {
        let cost = "--include-down finds it more slowly; see `consul-mine-agent policy host`";
        notices.push(format!("the token may not write this host's hints, so {cost}"));
    }
    notices
}
