//! What `to_string` writes reads back as the same data.

use consul_mine_yaml::{parse, to_string};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

fn text() -> impl Strategy<Value = String> {
    let tricky =
        ["yes", "No", "~", "null", "0644", "12:30", "1e3", ".inf", "<<", "=", "- a", "a: b", "---", ""];
    prop_oneof![
        prop::sample::select(tricky.to_vec()).prop_map(str::to_owned),
        "[ -~]{0,6}",
        "[a-c ./_-]{0,6}",
        prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter),
        (990..1030_usize).prop_map(|length| "k".repeat(length)),
    ]
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i128>().prop_map(|n| json!(n)),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// Floats have several spellings, and `Value` compares spellings.
fn respell(value: Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => json!(number.as_f64()),
        Value::Array(items) => items.into_iter().map(respell).collect(),
        Value::Object(entries) => entries.into_iter().map(|(key, item)| (key, respell(item))).collect(),
        other => other,
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_value_round_trips(value in value()) {
        let yaml = to_string(&value);
        prop_assert!(!yaml.contains(|c: char| c.is_control() && c != '\n'));
        prop_assert_eq!(respell(parse(&yaml).unwrap()), respell(value));
    }
}

#[test]
fn collections_are_blocks() {
    let value = json!({"web1": {"ips": ["10.0.0.1"], "none": [], "ports": [{"a": 1, "b": [[2, 3]]}]}});
    let expected = "web1:\n  ips:\n    - \"10.0.0.1\"\n  none: []\n  ports:\n    - a: 1\n      b:\n        - - 2\n          - 3\n";
    assert_eq!(to_string(&value), expected);
}

#[test]
fn text_that_another_reader_would_type_is_quoted() {
    for text in ["y", "N", "1e3", "0o17", "2024-03-01", "08", "+1", ".5"] {
        assert_eq!(to_string(&json!(text)), format!("\"{text}\"\n"));
    }
}

#[test]
fn nothing_reaches_a_terminal_raw() {
    let yaml = to_string(&json!("\u{1b}[2J\u{9b}\u{2028}\u{202e}é"));
    assert_eq!(yaml, "\"\\u001B[2J\\u009B\\u2028\\u202Eé\"\n");
}

#[test]
fn a_float_has_a_point_and_a_signed_exponent() {
    assert_eq!(to_string(&serde_json::from_str("[1e3, 2.5E-7]").unwrap()), "- 1.0e+3\n- 2.5e-7\n");
}
