//! The parts of the config that `check` does not print.

use super::*;

/// The config that this `agent.yaml` gives.
pub fn config(text: &str) -> Config {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    load(&Flags { config: Some(file.path().into()), ..Flags::default() }).unwrap()
}

#[test]
fn a_function_falls_back_to_the_general_pace() {
    let config = config("interval: 2m\nschedule:\n  a: {interval: 5}\n  b: {timeout: 500ms}\n");
    let seconds = |name: &str| {
        let pace = config.pace(&name.parse().unwrap(), None);
        (pace.interval.as_secs_f64(), pace.timeout.as_secs_f64())
    };
    assert_eq!([seconds("a"), seconds("b"), seconds("c")], [(5.0, 30.0), (120.0, 0.5), (120.0, 30.0)]);
}

#[test]
fn the_minions_interval_counts_only_for_salt_call_and_below_our_own() {
    let seconds = |text| {
        let pace = config(text).pace(&"a".parse().unwrap(), Some(Duration::from_secs(3600)));
        (pace.interval.as_secs(), pace.salt_interval.as_secs())
    };
    assert_eq!(
        ["", "interval: 60", "schedule: {a: {interval: 5}}", "schedule: {a: {timeout: 5}}"].map(seconds),
        [(60, 3600), (60, 60), (5, 5), (60, 3600)]
    );
}

#[test]
fn empty_mine_functions_are_not_absent_ones() {
    assert_eq!((config("").functions, config("mine_functions:").functions), (None, Some(BTreeMap::new())));
}
