//! What is past a limit costs only itself.

use consul_mine_publish::MAX_FUNCTIONS;

use super::*;

fn values(names: impl Iterator<Item = String>, value: &Value) -> Value {
    json!({"functions": names.map(|name| (name, json!({"value": value}))).collect::<Value>()})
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
fn a_name_past_the_limit_is_refused_and_the_others_still_change() {
    let mut host = host(json!({}));
    let refusals =
        import(&mut host, values((0..MAX_FUNCTIONS).map(|number| format!("n{number}")), &json!(1)));
    assert_eq!((refusals.len(), host.published().len()), (2, MAX_FUNCTIONS));
    assert!(import(&mut host, json!({"functions": {"n0": {"value": 2}}})).is_empty());
    assert_eq!(
        import(
            &mut host,
            json!({"complete": true, "functions": {"a": {"value": 1}, "b": {"value": 1}, "c": {"value": 1}}})
        )
        .len(),
        1
    );
    assert!(import(&mut host, json!({"clear": true, "functions": {"more": {"value": 1}}})).is_empty());
}

#[test]
fn values_past_the_hosts_total_are_refused_whether_sent_or_collected() {
    let (mut host, big) = (host(json!({"mine_functions": {"f": []}})), json!("x".repeat(500_000)));
    let refusals = import(&mut host, values((10..44).map(|number| format!("n{number}")), &big));
    assert!(refusals.len() == 1 && refusals[0].contains("16 MiB"), "{refusals:?}");
    run(&mut host, Instant::now(), |_| Ok(big.clone()));
    assert!(host.failing(&"f".parse().unwrap()).unwrap().cause.contains("16 MiB"));
}

#[test]
fn state_from_before_the_limit_is_kept_and_published_as_far_as_the_record_holds_it() {
    let given = |name: &str| json!({"call": {"function": name}, "supply": {"value": 1}});
    let sent: Value = (0..8500)
        .map(|n| format!("a.rather.long.name.{n}"))
        .map(|name| (name.clone(), given(&name)))
        .collect();
    let mut host = host(json!({}));
    host.saved = parse(&json!({"sent": sent}));
    let host = restarted(&host, native("first", "6.1"));
    assert!((5000..8000).contains(&host.published().len()));
    assert!(host.published().contains_key("test.ping") && host.crowding().is_some());
    assert_eq!(host.saved.sent.len(), 8500);
}
