//! What each request on the control socket does to the host.

use consul_mine_cli::{Failure, Kind};
use consul_mine_layout::FunctionName;
use tokio::time::Instant;
use tracing::info;

use super::waiter::Purpose;
use crate::clock;
use crate::control::{Request, parse_reason};
use crate::host::{Host, Listing, Report, minion};
use crate::state::{Drain, Saved};

/// Makes the new state durable, or says why it cannot.
type Save<'a> = &'a mut dyn FnMut(&Saved) -> Result<(), String>;

/// Makes the change, on disk first, and says what the client has to wait for.
pub fn apply(request: Request, host: &mut Host, save: Save) -> Result<Purpose, Failure> {
    let line = log_line(&request);
    let purpose = change(request, host, save)?;
    line.iter().for_each(|line| info!("{line}"));
    Ok(purpose)
}

fn change(request: Request, host: &mut Host, save: Save) -> Result<Purpose, Failure> {
    match request {
        Request::Status => Ok(Purpose::Status),
        Request::Import(report) => take(*report, host, save),
        Request::Delete(name) => {
            let purpose = edit(host, save, |saved| minion::delete(saved, &name))?;
            host.runs.delete(|other| *other == name, Instant::now());
            Ok(purpose)
        }
        Request::Flush => {
            let purpose = edit(host, save, minion::delete_all)?;
            host.runs.delete(|_| true, Instant::now());
            Ok(purpose)
        }
        Request::Update => {
            host.runs.restore_markers();
            host.runs.rerun_urgently();
            let functions = host.names().filter(|name| host.runs.is_busy(name)).cloned().collect();
            Ok(Purpose::Change { functions, refusals: Vec::new() })
        }
        Request::Drain { reason, for_ms } => {
            let reason = reason.as_deref().map(parse_reason).transpose().map_err(Failure::usage)?;
            let now_ms = clock::unix_millis();
            let since = host.saved().drain.as_ref().map_or(now_ms / 1000, |earlier| earlier.since);
            let until = for_ms.map(|length| now_ms.saturating_add(length).div_ceil(1000));
            let end_ms = for_ms.zip(clock::uptime_ms()).map(|(length, uptime)| uptime.saturating_add(length));
            let until_uptime = end_ms.map(|end_ms| (host.native().boot.clone(), end_ms));
            edit(host, save, |saved| saved.drain = Some(Drain { since, reason, until, until_uptime }))
        }
        Request::Undrain => edit(host, save, |saved| saved.drain = None),
        Request::Test(request) => test(*request, host),
    }
}

fn take(report: Report, host: &mut Host, save: Save) -> Result<Purpose, Failure> {
    let (functions, is_send) =
        (Vec::from_iter(report.succeeded()), report.listing == Listing::DeliberateValue);
    if let Some(name) = functions.iter().find(|name| is_send && host.is_restricted(name)) {
        let why = "it has allow_tgt or is master_only, so its value stays out of Consul";
        return Err(Failure::usage(format!("{name} was refused: {why}")));
    }
    match host.take_report(report, save).map_err(unchanged)? {
        refusals if is_send && !refusals.is_empty() => Err(Failure::usage(refusals.concat())),
        refusals => Ok(Purpose::Change { functions, refusals }),
    }
}

fn edit(host: &mut Host, save: Save, edit: impl FnOnce(&mut Saved)) -> Result<Purpose, Failure> {
    let mut saved = host.saved().clone();
    edit(&mut saved);
    host.set_saved(saved, save).map_err(unchanged)?;
    Ok(Purpose::Change { functions: Vec::new(), refusals: Vec::new() })
}

/// Tries a request on a copy of the host. If it changes nothing, Consul still has to hold what it would.
fn test(request: Request, host: &Host) -> Result<Purpose, Failure> {
    let mut copy = host.clone();
    let purpose = change(request, &mut copy, &mut |_| Ok(()))?;
    if let Purpose::Change { refusals, .. } = &purpose
        && !refusals.is_empty()
    {
        return Err(Failure::usage(refusals.join("\n")));
    }
    let (before, after) = (host.published(), copy.published());
    let mut changes: Vec<_> = (before.keys().chain(after.keys().filter(|name| !before.contains_key(*name))))
        .filter(|name| before.get(*name) != after.get(*name))
        .map(FunctionName::as_str)
        .collect();
    let (before, after) = (host.merged(), copy.merged());
    for (what, differs) in [
        (
            "the grains",
            before.grains.public != after.grains.public || before.grains.withheld != after.grains.withheld,
        ),
        ("remember", before.desired.remember != after.desired.remember),
        ("master_only", before.options.master_only != after.options.master_only),
    ] {
        if differs {
            changes.push(what);
        }
    }
    if changes.is_empty() {
        return Ok(purpose);
    }
    Err(Failure::new(Kind::No, format!("this would change: {}", changes.join(", "))))
}

fn unchanged(cause: String) -> Failure {
    Failure::usage(format!("nothing was changed: {cause}"))
}

/// Names, and never a value.
fn log_line(request: &Request) -> Option<String> {
    const NAMES_SHOWN: usize = 10;
    Some(match request {
        Request::Import(report) if report.defines_functions() => {
            format!("import: the minion has {} function(s)", report.items.len())
        }
        Request::Import(report) if !report.items.is_empty() => {
            let names: Vec<_> = report.items.keys().take(NAMES_SHOWN).map(FunctionName::as_str).collect();
            format!(
                "send: {}{}",
                names.join(", "),
                if report.items.len() > NAMES_SHOWN { ", ..." } else { "" }
            )
        }
        Request::Delete(name) => format!("delete: {name}"),
        Request::Flush => "flush: every value is deleted".into(),
        Request::Drain { reason, .. } => {
            format!("drain: {}", reason.as_deref().unwrap_or("no reason was given"))
        }
        Request::Undrain => "undrain".into(),
        Request::Import(_) | Request::Update | Request::Status | Request::Test(_) => return None,
    })
}
