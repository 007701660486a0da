use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::*;
use crate::config::{self, Flags};

fn host(config: Value) -> Host {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut settings = json!({"id": "web1", "salt_config_dir": null});
    settings.as_object_mut().unwrap().extend(config.as_object().unwrap().clone());
    std::fs::write(&file, settings.to_string()).unwrap();
    let config = config::load(&Flags { config: Some(file.path().into()), ..Flags::default() }).unwrap();
    let grains = |value| serde_json::from_value(value).unwrap();
    let native =
        NativeGrains { system: grains(json!({"os": "native"})), network: grains(json!({"ipv4": ["live"]})) };
    Host::new(config, native, Saved::default()).unwrap()
}

fn import(host: &mut Host, document: Value) -> Vec<String> {
    let mut saved = host.saved().clone();
    let refusals = serde_json::from_value::<Import>(document).unwrap().apply(&mut saved, host.config(), 100);
    host.set_saved(saved, |_| Ok(())).unwrap();
    refusals
}

/// Runs what is due at `now`, each with the same outcome, and returns the names.
fn run(host: &mut Host, now: Instant, outcome: Result<Value, collect::Error>) -> Vec<String> {
    let jobs = host.functions.start_due(now);
    jobs.iter().for_each(|job| _ = host.finish(job, outcome.clone(), 100));
    jobs.iter().map(|job| job.name.to_string()).collect()
}

fn published(host: &Host) -> Value {
    let shown = |content| match content {
        Content::Value(bytes) => serde_json::from_slice(&bytes).unwrap(),
        other => json!(format!("{other:?}")),
    };
    host.desired()
        .functions
        .into_iter()
        .map(|(name, function)| (name.to_string(), shown(function.content)))
        .collect()
}

#[test]
fn each_function_keeps_its_own_pace() {
    let mut host = host(
        json!({"mine_functions": {"fast": [], "slow": []}, "interval": "1h", "schedule": {"fast": {"interval": "5s"}}}),
    );
    let start = Instant::now();
    let runs: Vec<_> = (0..=3600)
        .flat_map(|second| run(&mut host, start + Duration::from_secs(second), Ok(json!(1))))
        .collect();
    assert_eq!(["fast", "slow"].map(|name| runs.iter().filter(|run| *run == name).count()), [721, 2]);
}

#[test]
fn a_failure_keeps_the_last_value_and_is_retried_within_a_minute() {
    let (mut host, start) = (host(json!({"mine_functions": {"f": []}, "interval": "1h"})), Instant::now());
    run(&mut host, start, Ok(json!(1)));
    run(&mut host, start + Duration::from_secs(3600), Err(collect::Error::Flood));
    assert_eq!(published(&host), json!({"f": 1}));
    assert_eq!(host.functions.next_due(), Some(start + Duration::from_secs(3660)));
}

#[test]
fn a_sent_value_stands_until_collected_but_a_default_gives_way() {
    let mut configured = host(json!({"mine_functions": {"test.ping": []}}));
    let mut default = host(json!({}));
    for host in [&mut configured, &mut default] {
        import(host, json!({"functions": {"test.ping": {"value": "sent"}}}));
        assert_eq!(published(host)["test.ping"], "sent");
        run(host, Instant::now(), Ok(json!("collected")));
    }
    assert_eq!(
        [&configured, &default].map(|host| published(host)["test.ping"].clone()),
        ["collected", "sent"]
    );
    assert!(configured.saved().sent.is_empty());
}

#[test]
fn the_minions_grains_rank_between_ours() {
    let mut host = host(json!({"grains": {"role": "file"}}));
    import(
        &mut host,
        json!({"grains": {"os": "salt", "ipv4": ["old"], "role": "salt", "id": "x", "pid": 1, "a_token": 1}}),
    );
    assert_eq!(json!(host.grains()), json!({"id": "web1", "os": "salt", "ipv4": ["live"], "role": "file"}));
    assert!(!json!(host.saved()).to_string().contains("a_token"));
}

#[test]
fn what_the_minion_drops_goes_and_what_fails_there_stays() {
    let mut host = host(json!({}));
    import(
        &mut host,
        json!({"complete": true, "functions": {"a": {"value": null}, "b": {"value": 1}, "network.ip_addrs": {}}}),
    );
    import(&mut host, json!({"complete": true, "functions": {"a": {"error": "boom"}}}));
    assert_eq!(published(&host), json!({"a": null, "test.ping": "Pending"}));
    assert_eq!(host.functions.failing(&"a".parse().unwrap()).unwrap().cause, "boom");
}

#[test]
fn allow_tgt_from_any_source_holds() {
    let mut host = host(json!({"mine_functions": {"ours": [], "theirs": [{"allow_tgt": "db*"}]}}));
    import(
        &mut host,
        json!({"complete": true, "functions": {"ours": {"restricted": true}, "theirs": {"value": 1}}}),
    );
    import(&mut host, json!({"functions": {"ours": {"value": 2}}}));
    assert_eq!(published(&host), json!({"ours": "Restricted", "theirs": "Restricted"}));
    assert!(run(&mut host, Instant::now(), Ok(json!(3))).is_empty());
}

#[test]
fn a_value_that_is_too_large_costs_only_itself() {
    let mut host = host(json!({"mine_functions": {}}));
    let refusals = import(
        &mut host,
        json!({"functions": {"big": {"value": "x".repeat(600_000)}, "small": {"value": 1}}}),
    );
    assert!(refusals[0].starts_with("big was refused: the value is 600002 bytes"));
    assert_eq!(published(&host), json!({"small": 1}));
}

#[test]
fn nothing_is_published_that_could_not_be_saved() {
    let mut host = host(json!({"mine_functions": {}}));
    let saved =
        Saved { minion_grains: serde_json::from_value(json!({"role": "web"})).unwrap(), ..Saved::default() };
    assert!(host.set_saved(saved, |_| Err("disk full".into())).is_err());
    assert!(!host.grains().contains_key("role"));
}
