//! A host with no I/O: its files, its minion and its functions' results are all played by the tests.

mod limits;
mod model;
mod pace;
mod sources;

use std::time::Duration;

use consul_mine_publish::Content;
use serde_json::{Value, json};

use super::*;
use crate::collect::{self, Call};
use crate::config::functions::{Entry, definitions};
use crate::config::tests::config;
use crate::files::Files;
use crate::state::Origin;

fn parse<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn native(boot: &str, kernel: &str) -> Native {
    let (system, network) = (json!({"kernelrelease": kernel}), json!({"ipv4": ["live"]}));
    Native { boot: boot.into(), system: parse(&system), network: parse(&network), ..Native::default() }
}

/// A host with this `agent.yaml`.
fn host(settings: Value) -> Host {
    let config = Arc::new(config(&settings.to_string()));
    Host::new("web1".parse().unwrap(), config, &Reading::default(), native("first", "6.1"), Saved::default())
        .unwrap()
}

/// The next agent, which has only the state file and the same files.
fn restarted(host: &Host, native: Native) -> Host {
    let (reading, saved) = (Reading::saved(host.saved.files.clone()), parse(&json!(host.saved)));
    Host::new(host.id.clone(), host.config.clone(), &reading, native, saved).unwrap()
}

/// Makes the minion's config say this. `grains_file` stands for its grains file.
fn edit(host: &mut Host, at_ms: u64, minion: Value) {
    let screened =
        |key: &str| host.config.secrets.screen_grains(parse::<Option<_>>(&minion[key]).unwrap_or_default());
    let mut files = Files::default();
    files.minion.grains = screened("grains");
    files.minion_grains.written = screened("grains_file");
    files.minion_grains.other_reading = screened("as_pyyaml").grains;
    files.minion.functions = parse::<Option<_>>(&minion["mine_functions"])
        .map(|all: std::collections::BTreeMap<_, Entry>| definitions(all));
    files.minion.mine_disabled = minion["mine_enabled"] == false;
    files.minion.mine_interval =
        minion["mine_interval"].as_u64().map(|minutes| Duration::from_secs(60 * minutes));
    files.minion.options = parse::<Option<_>>(&minion["consul_mine"]).unwrap_or_default();
    let mut reading = Reading::saved(files);
    reading.edited_ms = at_ms;
    host.set_files(host.config.clone(), &reading).unwrap();
}

/// A report by a process that started at this time, if that is known.
fn report(host: &mut Host, made_ms: u64, process_started_ms: Option<u64>, document: Value) -> Vec<String> {
    let origin = Origin { boot: Some(host.native.boot.clone()), made_ms, process_started_ms };
    let report = parse::<Import>(&document).screen(&host.config.secrets, origin);
    host.take_report(report, |_| Ok(())).unwrap()
}

fn import(host: &mut Host, document: Value) -> Vec<String> {
    report(host, 100_000, None, document)
}

/// Runs what is due at `now`, and returns the names.
fn run(
    host: &mut Host,
    now: Instant,
    outcome: impl Fn(&Call) -> Result<Value, collect::Error>,
) -> Vec<String> {
    let jobs = host.runs.start_due(now);
    jobs.iter().for_each(|job| _ = host.finish(job, outcome(&job.call), 100));
    jobs.iter().map(|job| job.name.to_string()).collect()
}

fn published(host: &Host) -> Value {
    let shown = |content| match content {
        Content::Value(bytes) => serde_json::from_slice(&bytes).unwrap(),
        other => json!(format!("{other:?}")),
    };
    host.published().into_iter().map(|(name, function)| (name.to_string(), shown(function.content))).collect()
}

fn grain(host: &Host, name: &str) -> Value {
    json!(host.merged.grains.get(name))
}
