//! `presence`: where each host stands in its life cycle.

use std::collections::BTreeMap;

use consul_mine_cli::{Failure, format_time, json_pretty, print, printable};
use consul_mine_layout::{FunctionName, HostId, HostRecord, Presence};
use consul_mine_read::{Host, States};
use consul_mine_target::Target;
use serde::Serialize;

use super::read_records;
use crate::cli::Context;
use crate::output::{self, Form};

const NONE: &str = "-";

/// A host as `--out report` gives it.
#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    presence: Presence,
    remembers: bool,
    functions: Vec<&'a FunctionName>,
    unindexed: bool,
    withheld_grains: &'a [String],
    private_grains: &'a [String],
    settled: bool,
    address: Option<&'a str>,
}

pub async fn run(context: &Context, target: Target) -> Result<(), Failure> {
    let found = read_records(context, target, States::All).await?;
    let reports: BTreeMap<_, _> = found.hosts.iter().map(|(id, host)| (id, Report::of(host))).collect();
    let presences: BTreeMap<_, _> = reports.iter().map(|(id, report)| (*id, &report.presence)).collect();
    let text = match context.common.out.unwrap_or(Form::Json) {
        Form::Report => json_pretty(&reports),
        Form::Txt => {
            presences.iter().map(|(id, own)| format!("{}: {}\n", printable(id.as_str()), own.state)).collect()
        }
        form => output::render_other(form, &presences, || {
            let rows = presences.iter().map(|(id, presence)| row(id, presence));
            output::table(&["ID", "STATE", "SINCE", "AGENT", "FAILING", "REASON"], rows)
        })?,
    };
    print(&text).map(drop)
}

impl<'a> Report<'a> {
    fn of(host: &'a Host) -> Self {
        let details = host.details.as_deref();
        Self {
            presence: presence_of(host),
            remembers: details.is_some_and(|details| details.remembers),
            functions: host.functions().into_iter().flat_map(BTreeMap::keys).collect(),
            unindexed: details.is_some_and(|details| details.unindexed),
            withheld_grains: host.withheld_grains(),
            private_grains: host.private_grains(),
            address: host.address(),
            settled: host.record.as_ref().map(|own| own.settled).or(host.manifest().map(|own| own.settled))
                == Some(true),
        }
    }
}

/// A host whose record cannot be read is alive, and nothing more is known of it.
pub fn presence_of(host: &Host) -> Presence {
    match &host.details {
        Some(details) => details.presence.clone(),
        None => Presence { agent: None, ..Presence::live(&HostRecord::default()) },
    }
}

fn row(id: &HostId, presence: &Presence) -> Vec<String> {
    let failing: Vec<_> = presence.failing.iter().map(FunctionName::as_str).collect();
    let cells = [
        Some(id.to_string()),
        Some(presence.state.to_string()),
        presence.since.map(format_time),
        presence.agent.clone(),
        Some(failing.join(", ")).filter(|names| !names.is_empty()),
        presence.reason.clone(),
    ];
    cells.map(|cell| cell.unwrap_or(NONE.into())).into()
}
