//! When functions run, and what stays when they fail.

use super::*;

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn each_function_keeps_its_own_pace() {
    let mut host = host(
        json!({"mine_functions": {"fast": [], "slow": []}, "interval": "1h", "schedule": {"fast": {"interval": "5s"}}}),
    );
    let start = Instant::now();
    let runs: Vec<_> =
        (0..=3600).flat_map(|second| run(&mut host, start + seconds(second), |_| Ok(json!(1)))).collect();
    assert_eq!(["fast", "slow"].map(|name| runs.iter().filter(|run| *run == name).count()), [721, 2]);
}

#[test]
fn a_failure_keeps_the_last_value_and_is_retried_within_a_minute() {
    let (mut host, start) = (host(json!({"mine_functions": {"f": []}, "interval": "1h"})), Instant::now());
    run(&mut host, start, |_| Ok(json!(1)));
    run(&mut host, start + seconds(3600), |_| Err(collect::Error::Flood));
    assert_eq!(published(&host), json!({"f": 1}));
    assert_eq!(host.runs.next_due(), Some(start + seconds(3660)));
}

#[test]
fn a_last_good_value_is_that_of_the_same_call_across_a_restart_too() {
    let mut before = host(json!({"mine_functions": {"same": [1], "changed": [1]}}));
    run(&mut before, Instant::now(), |_| Ok(json!("good")));
    before.config = Arc::new(config("mine_functions: {same: [1], changed: [2]}"));
    let mut host = restarted(&before, native("second", "6.1"));
    run(&mut host, Instant::now(), |_| Err(collect::Error::Flood));
    assert_eq!(published(&host), json!({"same": "Pending", "changed": "NoValue"}));
}

#[test]
fn a_call_that_fails_in_salt_keeps_only_its_own_value() {
    let mut host = host(json!({}));
    run(&mut host, Instant::now(), |_| Ok(json!("default")));
    import(
        &mut host,
        json!({"complete": true, "functions": {"same": {"value": 1}, "changed": {"value": 1}, "network.ip_addrs": {}}}),
    );
    let (same, changed) = (json!({"error": "boom"}), json!({"args": ["stray"], "error": "boom"}));
    import(
        &mut host,
        json!({"complete": true, "functions": {"same": same, "changed": changed, "network.ip_addrs": changed}}),
    );
    let expected = json!({"same": 1, "changed": "NoValue", "network.ip_addrs": "NoValue"});
    assert_eq!(published(&host), expected);
}

#[test]
fn a_sent_value_stands_until_collected_but_a_default_gives_way() {
    let mut configured = host(json!({"mine_functions": {"test.ping": []}}));
    let mut default = host(json!({}));
    for host in [&mut configured, &mut default] {
        import(host, json!({"functions": {"test.ping": {"value": "sent"}}}));
        assert_eq!(published(host)["test.ping"], "sent");
        run(host, Instant::now() + seconds(60), |_| Ok(json!("collected")));
    }
    assert_eq!(
        [&configured, &default].map(|host| published(host)["test.ping"].clone()),
        ["collected", "sent"]
    );
    assert!(configured.saved().sent.is_empty());
}

#[test]
fn what_salt_sends_over_its_own_call_lasts_until_its_next_update() {
    let mut host = host(json!({}));
    let update = json!({"complete": true, "functions": {"network.ip_addrs": {}}});
    import(&mut host, update.clone());
    import(&mut host, json!({"functions": {"network.ip_addrs": {"value": "sent"}}}));
    assert!(run(&mut host, Instant::now() + seconds(3600), |_| Ok(json!("collected"))).is_empty());
    import(&mut host, update);
    run(&mut host, Instant::now(), |_| Ok(json!("collected")));
    assert_eq!(published(&host), json!({"network.ip_addrs": "collected"}));
}

#[test]
fn a_drain_goes_by_the_uptime_within_its_boot_and_by_the_clock_after_it() {
    let mut host = host(json!({}));
    host.saved.drain = parse(&json!({"since": 100, "until": 3700, "until_uptime": ["first", 3_600_000]}));
    assert!(!host.end_drain(1_000_000, || Some(3_599_999)));
    assert!(host.clone().end_drain(0, || Some(3_600_000)));
    let mut host = restarted(&host, native("second", "6.1"));
    assert!(!host.end_drain(3699, || Some(9_000_000)) && host.end_drain(3700, || Some(1)));
}

/// A host whose two functions have turned out to need Salt.
fn with_salt_functions() -> Host {
    let mut host = host(json!({"mine_functions": {"a": [], "b": []}}));
    edit(&mut host, 1, json!({"mine_interval": 59}));
    host.runs.jitter.has_master = true;
    run(&mut host, Instant::now(), |call| Err(collect::Error::NeedsSalt(call.function.clone())));
    host
}

#[test]
fn salt_calls_run_one_at_a_time_at_the_minions_interval() {
    let (mut host, start) = (with_salt_functions(), Instant::now() + seconds(25));
    let first = host.runs.start_due(start);
    assert_eq!((first.len(), host.runs.start_due(start).len(), host.runs.next_due()), (1, 0, None));
    host.finish(&first[0], Ok(json!(1)), 100);
    assert_eq!(run(&mut host, start, |_| Ok(json!(1))).len(), 1);
    assert!((start + seconds(53 * 60)..=start + seconds(59 * 60)).contains(&host.runs.next_due().unwrap()));
}

#[test]
fn a_fleet_spreads_its_first_salt_calls_over_less_than_half_a_minute() {
    let wait = |_| with_salt_functions().runs.next_due().unwrap().duration_since(Instant::now()).as_secs();
    let waits: std::collections::BTreeSet<_> = (0..100).map(wait).collect();
    assert!(waits.len() > 10 && *waits.last().unwrap() < 30, "{waits:?}");
}

#[test]
fn a_failing_salt_call_is_tried_ever_less_often_unless_someone_waits() {
    let (mut host, start) = (with_salt_functions(), Instant::now());
    let fail = |_: &Call| Err(collect::Error::Flood);
    let runs = (0..3600).flat_map(|second| run(&mut host, start + seconds(second), fail));
    assert!((6..=7).contains(&runs.filter(|name| name == "a").count()));
    host.runs.rerun_urgently();
    assert_eq!(run(&mut host, start, fail), ["a"]);
}

#[test]
fn commands_that_hang_hold_up_no_other_kind() {
    let commands = (0..400).map(|number| (format!("c{number}"), json!({"mine_function": "cmd.run"})));
    let functions: Value = commands.chain([("test.ping".into(), json!([]))]).collect();
    let jobs = host(json!({"mine_functions": functions})).runs.start_due(Instant::now());
    assert_eq!((jobs.len(), jobs[32].name.as_str()), (33, "test.ping"));
}
