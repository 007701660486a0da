//! A host with no I/O: Salt, its minion and its functions' results are all played by the tests.

mod limits;
mod pace;
mod privacy;
mod sources;

use std::time::Duration;

use consul_mine_publish::Content;
use serde_json::{Value, json};

use super::*;
use crate::collect;
use crate::config::tests::config;
use crate::salt::Reply;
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
    Host::new("web1".parse().unwrap(), config, native("first", "6.1"), Saved::default()).unwrap()
}

/// The next agent, which has only the state file.
fn restarted(host: &Host, native: Native) -> Host {
    let saved = serde_json::from_str(&serde_json::to_string(&host.saved).unwrap()).unwrap();
    Host::new(host.id.clone(), host.config.clone(), native, saved).unwrap()
}

/// Has Salt answer with these options, and write `logged`.
fn answer(host: &mut Host, at_ms: u64, mut options: Value, logged: &str) -> Result<(), String> {
    options["id"] = "web1".into();
    options["grains"] = options.get("grains").cloned().unwrap_or(json!({}));
    let mut reply = Reply::new("/nonexistent".into(), options, logged)?;
    (reply.asked_ms, reply.answer.native_then) = (at_ms, host.native.network.clone());
    let saved = minion::with_answer(host.saved.clone(), &host.native, reply)?;
    host.set_inputs(host.config.clone(), saved)
}

fn edit(host: &mut Host, at_ms: u64, options: Value) {
    answer(host, at_ms, options, "").unwrap();
}

/// A report by a process that started at this time, if that is known.
fn report(host: &mut Host, made_ms: u64, process_started_ms: Option<u64>, document: Value) -> Vec<String> {
    let origin = Origin { boot: Some(host.native.boot.clone()), made_ms, process_started_ms };
    let report = parse::<Import>(&document).into_report(origin).unwrap();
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
    json!(host.merged.grains.public.get(name))
}
