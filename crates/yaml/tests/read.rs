//! Typing, limits and errors of the reader. Expected values are those of Salt 3008's loader.

use std::collections::BTreeMap;
use std::net::IpAddr;

use consul_mine_yaml::{MAX_BYTES, MAX_DEPTH, load, parse};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// Loads `bytes` from a file. An error comes without the file's name, once that is seen to lead it.
fn loaded<T: DeserializeOwned>(bytes: impl AsRef<[u8]>) -> Result<T, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let name = format!("{}:", file.path().display());
    load(file.path()).map_err(|error| error.to_string().strip_prefix(&name).unwrap().to_owned())
}

fn refusal(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    id: String,
    names: Vec<String>,
    grains: BTreeMap<String, Value>,
    consul: Consul,
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Consul {
    address: Option<IpAddr>,
    token: Option<u8>,
}

#[test]
fn the_sample_grains_files_read_as_in_salt() {
    for line in include_str!("../../../tests/cases/grains-files.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let grains = loaded::<Map<String, Value>>(case["text"].as_str().unwrap());
        assert_eq!(grains.ok().as_ref(), case["grains"].as_object(), "{}", case["name"]);
    }
}

#[test]
fn scalars_have_salts_types() {
    for (text, expected) in [
        ("000", "0"),
        ("089", "\"089\""),
        ("-010", "-8"),
        ("0_10", "10"),
        ("0b1_01", "5"),
        ("0o17", "\"0o17\""),
        ("+12", "12"),
        ("-0", "0"),
        ("1:2:03", "3723"),
        ("08:30", "\"08:30\""),
        ("1:60", "\"1:60\""),
        ("1:30.5", "90.5"),
        ("0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF", "87112285931760246646623899502532662132735"),
        ("1.", "1.0"),
        ("-.5", "\"-.5\""),
        ("1.5e3", "\"1.5e3\""),
        ("1.0e+16", "1e+16"),
        ("tRue", "\"tRue\""),
        ("!!str 12", "\"12\""),
        ("!!int '12'", "12"),
        ("!!float 3", "3.0"),
        ("2001-12-14 21:59:43.10 -5", "\"2001-12-14 21:59:43.10 -5\""),
    ] {
        assert_eq!(parse(text).unwrap().to_string(), expected, "{text}");
    }
}

#[test]
fn keys_become_text_as_in_json() {
    let expected = json!({"true": 1, "null": 2, "1.5": 3, "10": 4});
    assert_eq!(parse("{on: 1, ~: 2, 1.50: 3, 010: 4}").unwrap(), expected);
}

#[test]
fn what_salt_or_json_cannot_hold_is_refused() {
    for (text, cause) in [
        ("a: 1\nb: 2\na: 3", "line 3: duplicate key `a`, also on line 1"),
        ("1: a\n'1': b", "line 2: duplicate key"),
        ("1: a\nyes: b", "line 2: duplicate key"),
        ("a: &a {x: 1}\nb: &b {x: 2}\nc: {<<: [*a, *b]}", "duplicate key `x`"),
        ("<<: 1", "takes a mapping"),
        ("a: =", "needs quotes"),
        ("a: .inf", "JSON"),
        ("a: 0x_", "not a number"),
        ("a: !vault x", "tag"),
        ("a: {{ x }}", "template"),
        ("a: 1\n---\nb: 2", "line 2: a second document"),
        ("a: &a [*a]", "alias"),
        ("a:\u{a0}1\nb:\u{a0}2\nc: 3", "line 2: a no-break space"),
        ("a: 1\n\0b: 2", "line 2: the control character U+0000"),
    ] {
        assert!(refusal(text).contains(cause), "{text}: {}", refusal(text));
    }
}

#[test]
fn what_fuzzing_against_salts_loader_found() {
    for (text, expected) in [
        ("a: |\n  x", json!({"a": "x"})),
        ("a: >+\n  x\n\n  é", json!({"a": "x\né"})),
        ("a: |\n  x\n  ", json!({"a": "x\n"})),
        ("a: |\n  x\nb: x", json!({"a": "x\n", "b": "x"})),
        ("a: [\nb,\nc\n]\nd: 1\n", json!({"a": ["b", "c"], "d": 1})),
        ("x:\n  r: [a,\n  b]\n  z: {\n  a: 1\n  }\n", json!({"x": {"r": ["a", "b"], "z": {"a": 1}}})),
        ("é: \"o\\\"ne\ntwo\"\nb: 'it''s\r\nso'\n", json!({"é": "o\"ne two", "b": "it's so"})),
    ] {
        assert_eq!(parse(text), Ok(expected), "{text}");
    }
    assert_eq!(refusal("a: 1\n: 2"), "line 2: a colon has no key before it");
    let unclosed = refusal("a: [b,\nc: 1\nd: 2\ne: 3\n");
    assert!(unclosed.ends_with("is the bracket on line 1 left open?"), "{unclosed}");
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(parse(&nested(MAX_DEPTH)).is_ok());
    assert!(refusal(&nested(MAX_DEPTH + 1)).contains("levels deep"));
    assert!(refusal(&nested(100_000)).contains("levels deep"));
    assert!(refusal(&"- ".repeat(100_000)).contains("levels deep"));
    let chain: String = (1..100).map(|n| format!("- &a{n} [*a{}]\n", n - 1)).collect();
    assert!(refusal(&format!("- &a0 x\n{chain}")).contains("levels deep"));
}

#[test]
fn aliases_and_size_are_limited() {
    let bomb: String = (1..30).map(|n| format!("- &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    assert!(refusal(&format!("- &a0 x\n{bomb}")).contains("values, counting those behind aliases"));
    assert!(refusal(&format!("- &a0 {}\n{bomb}", "x".repeat(100_000))).contains("MiB of text"));
    assert_eq!(loaded::<Value>("#".repeat(MAX_BYTES)), Ok(json!({})));
    assert!(loaded::<Value>("#".repeat(MAX_BYTES + 1)).unwrap_err().contains("limit of 1 MiB"));
}

#[test]
fn encodings() {
    let units = || "\u{feff}site: Zürich\r\n".encode_utf16();
    let expected = Ok(json!({"site": "Zürich"}));
    assert_eq!(loaded(units().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), expected);
    assert_eq!(loaded(units().flat_map(u16::to_be_bytes).collect::<Vec<_>>()), expected);
    assert!(
        loaded::<Value>(b"a: 1\nsite: Z\xfcrich").unwrap_err().starts_with("2: the byte 0xFC is not UTF-8")
    );
}

#[test]
fn a_text_field_gets_what_was_typed_and_an_empty_section_is_empty() {
    let settings: Settings = loaded("id: 0123\nnames: [no, 1.10]\ngrains:\nconsul:\n").unwrap();
    let names = vec!["no".into(), "1.10".into()];
    assert_eq!(settings, Settings { id: "0123".into(), names, ..Settings::default() });
}

#[test]
fn errors_of_the_target_type_have_a_line() {
    for (text, expected) in [
        ("id: a\nidd: b", "2: unknown key `idd`; the keys here are id, names, grains, consul"),
        ("\nid:\n\n\nnames: []", "2: id: expected text, found nothing"),
        ("names:\n- a\n- [b]", "3: expected text, found a list"),
        ("id: a\ngrains: 5", "2: grains: expected a mapping, found a number"),
        ("consul:\n\n  address: x", "3: address: invalid IP address syntax"),
        ("# list\n- a", "2: expected a mapping of `key: value` lines, found a list"),
    ] {
        assert_eq!(loaded::<Settings>(text).unwrap_err(), expected);
    }
}

#[test]
fn no_error_shows_a_token() {
    for text in [
        "consul:\n  token: 987654",
        "consul:\n  token: [987654]",
        "consul:\n  token: !!bool 987654",
        "consul:\n  token: *987654",
        "consul:\n  token: '987654",
        "consul:\n  token:987654",
        "consul: {token:987654}",
        "consul: {token=987654}",
        "token:987654",
    ] {
        let error = loaded::<Settings>(text).unwrap_err();
        assert!(!error.contains("987654"), "{error}");
    }
}

#[test]
fn a_missing_file_can_be_told_from_a_broken_one() {
    let folder = tempfile::tempdir().unwrap();
    assert!(load::<Value>(&folder.path().join("absent")).unwrap_err().is_not_found());
    assert!(!load::<Value>(folder.path()).unwrap_err().is_not_found());
}

#[test]
fn a_misplaced_line_outside_brackets_is_not_indented_into_another_meaning() {
    for text in
        ["a: 1\nb\n", "a:\n  b: 1\n c\n", "a:\n- b\nc\n", "a:\n  - b\n c\nd: [\n1]", "a: |\n  b\n c\n"]
    {
        assert!(parse(text).is_err(), "{text}");
    }
    assert_eq!(parse("a: [\n'b',\n\"c\nd\"]"), Ok(json!({"a": ["b", "c d"]})));
}
