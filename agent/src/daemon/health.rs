//! Judges the agent's health from the host and the publisher's report. No I/O.

use consul_mine_cli::{Failure, Kind, format_time};
use consul_mine_layout::{Column, FunctionName};

use crate::control::{FunctionStatus, Status};
use crate::host::Host;
use crate::publish::{Content, Report, Standing};

/// What went wrong with the agent's own files.
#[derive(Default)]
pub struct Troubles {
    pub reload: Option<String>,
    pub grains: Option<String>,
    pub notices: Vec<String>,
}

/// What keeps the whole host out of the mine, or out of date in it.
pub fn obstacle(host: &Host, report: &Report) -> Option<Failure> {
    let missing = host.missing_grains();
    if !missing.is_empty() {
        return Some(Failure::new(
            Kind::No,
            format!("require_grains holds it back until it has: {}", missing.join(", ")),
        ));
    }
    if let Some(error) = report.error() {
        return Some(error.clone().into());
    }
    (report.standing == Standing::Duplicate).then(|| {
        let message = format!(
            "the id {} is held by another session: a live host with the same id, or a dead one that has yet \
             to expire. This agent takes over when that session ends",
            host.config().id
        );
        Failure::new(Kind::No, message)
    })
}

/// What is wrong with one function, if anything.
pub fn function_problem(host: &Host, report: &Report, name: &FunctionName) -> Option<Failure> {
    if is_denied(report, name) {
        let id = &host.config().id;
        let message = format!(
            "Consul denied the token for writing {name} of {id}; see `consul-mine-agent policy host --function`"
        );
        return Some(Failure::new(Kind::Denied, message));
    }
    let failing = host.functions.failing(name)?;
    Some(Failure::new(
        Kind::No,
        format!("{name} has been failing since {}: {}", format_time(failing.since), failing.cause),
    ))
}

fn is_denied(report: &Report, name: &FunctionName) -> bool {
    report
        .denied
        .iter()
        .any(|column| matches!(column, Column::Data(own) | Column::Restricted(own) if own == name))
}

pub fn status(host: &Host, report: &Report, troubles: &Troubles, consul: &str) -> Status {
    let published = report.standing == Standing::Published;
    let starting = (!published).then(|| Failure::new(Kind::No, "it is still starting"));
    let mut problems = Vec::from_iter(obstacle(host, report).or(starting));
    let kept = |what, cause| Failure::new(Kind::No, format!("the last good {what} in use: {cause}"));
    problems.extend(troubles.reload.as_ref().map(|cause| kept("config stays", cause)));
    problems.extend(troubles.grains.as_ref().map(|cause| kept("grains stay", cause)));

    let functions = host.functions.published().into_iter().map(|(name, function)| {
        problems.extend(function_problem(host, report, &name));
        let status = match (function.content, host.functions.failing(&name)) {
            _ if is_denied(report, &name) => FunctionStatus::Denied,
            (_, Some(failing)) => FunctionStatus::Failing(failing.clone()),
            (Content::Value(_), None) => FunctionStatus::Ok,
            (Content::Restricted, None) => FunctionStatus::Restricted,
            (Content::Pending, None) => {
                problems.push(Failure::new(Kind::No, format!("{name} is still in its first run")));
                FunctionStatus::Pending
            }
        };
        (name, status)
    });
    let functions = functions.collect();

    let mut notices = troubles.notices.clone();
    if report.denied.iter().any(|column| matches!(column, Column::Index(_))) {
        notices.push("the token may not write this host's index keys, so it is unindexed: found as ever, but more slowly".into());
    }
    let (id, version) = (host.config().id.clone(), env!("CARGO_PKG_VERSION").into());
    Status { id, version, consul: consul.into(), published, functions, problems, notices }
}
