use consul_mine_target::{Kind, Nodegroups, Target};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn groups() -> Nodegroups {
    serde_json::from_value(json!({
        "ids": ["web1", "db1"],
        "numbered": r"web\d",
        "either": "web1 or db1",
        "outer": "N@either and not web*",
        "loop": "a or N@loop",
        "secret": "web* and I@role:web",
        "nobody": [],
    }))
    .unwrap()
}

fn error(kind: Kind, text: &str) -> String {
    Target::parse(kind, text, &groups()).unwrap_err().to_string()
}

#[test]
fn gives_salts_answers() {
    let fleet = lines(include_str!("../../../tests/cases/targeting-fleet.jsonl"));
    for case in lines(include_str!("../../../tests/cases/targeting-cases.jsonl")) {
        let kind = case["tgt_type"].as_str().unwrap().parse().unwrap();
        let target = Target::parse(kind, case["tgt"].as_str().unwrap(), &groups()).unwrap();
        let mut found: Vec<_> = fleet
            .iter()
            .map(|host| (host["id"].as_str().unwrap(), host["grains"].as_object().unwrap()))
            .filter_map(|(id, grains)| target.matches(id, grains).unwrap().then_some(id))
            .collect();
        found.sort_unstable();
        assert_eq!(json!(found), case["hosts"], "{}", case["tgt"]);
    }
}

#[test]
fn expands_nodegroups_as_salt_does() {
    for (kind, text, expected) in [
        (Kind::Nodegroup, "ids", &["db1", "web1"][..]),
        (Kind::Nodegroup, "numbered", &["web1", "web2"]),
        (Kind::Nodegroup, "outer", &["db1"]),
        (Kind::Nodegroup, "nobody", &[]),
        (Kind::Compound, "not N@ids", &["web2"]),
        (Kind::Compound, "not N@either", &["db1", "web2"]),
        (Kind::Compound, "not ( N@either )", &["web2"]),
    ] {
        let target = Target::parse(kind, text, &groups()).unwrap();
        let matches = |id: &&str| target.matches(id, &Default::default()).unwrap();
        assert_eq!(
            ["db1", "web1", "web2"].into_iter().filter(matches).collect::<Vec<_>>(),
            expected,
            "{text}"
        );
    }
}

#[test]
fn points_at_the_fault() {
    assert_eq!(
        error(Kind::Compound, "wéb* and I@role:web"),
        "bad target, at column 10: a pillar target needs the Salt master: Consul cannot answer it\n  \
         wéb* and I@role:web\n           ^^^^^^^^^^"
    );
}

#[test]
fn names_the_cause() {
    for (kind, text, cause) in [
        (Kind::Compound, "a and", "ends where a term"),
        (Kind::Compound, "or a", "not `or`"),
        (Kind::Compound, "a b", "`and` or `or`"),
        (Kind::Compound, "not not a", "not `not`"),
        (Kind::Compound, "( a or b", "never closed"),
        (Kind::Compound, "a )", "has no `(`"),
        (Kind::Compound, "(a or b)", "need a space"),
        (Kind::Compound, "X@a", "no kind of target"),
        (Kind::Compound, "G@", "nothing follows"),
        (Kind::Compound, "R@%cluster", "needs the Salt master"),
        (Kind::Compound, "I@a:b and or x", "not `or`"),
        (Kind::Compound, "N@loop", "includes itself"),
        (Kind::Compound, &"( ".repeat(5000), "nest more than"),
        (Kind::Nodegroup, "secret", "at `I@role:web`"),
        (Kind::Nodegroup, "typo", "no nodegroup"),
        (Kind::Grain, "role", "has no `:`"),
        (Kind::GrainPcre, "role:(a:b", "never closed"),
        (Kind::Pcre, "web[", "never closed"),
        (Kind::Ipcidr, "10.0.0.1/24", "10.0.0.0/24?"),
        (Kind::Ipcidr, "10.0.0", "neither an IP address"),
        (Kind::Glob, "", "empty"),
    ] {
        let message = error(kind, text);
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn nodegroups_that_double_are_cut_short() {
    let mut groups: Nodegroups =
        (1..30).map(|n| (format!("g{n}"), json!(format!("N@g{0} or N@g{0}", n - 1)))).collect();
    groups.insert("g0".into(), json!("web*"));
    assert!(Target::parse(Kind::Nodegroup, "g29", &groups).unwrap_err().to_string().contains("more than"));
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_gives_a_verdict_or_a_pointer(text in r"(and |or |not |\( | \)|[GPELSN]\|?@|[ab*:|\[\]{}\\!é1,/ -]){0,12}") {
        match Target::parse(Kind::Compound, &text, &groups()) {
            Ok(target) => {
                let grains = json!({"a": {"b": [1, {"a": "é"}]}});
                prop_assert!(target.matches("ab", grains.as_object().unwrap()).is_ok());
            }
            Err(error) => prop_assert!(error.to_string().ends_with('^')),
        }
    }
}

#[test]
fn a_target_past_a_limit_is_refused_before_it_is_compiled() {
    let refusal = |term: &str, count| {
        Target::parse(Kind::Compound, &vec![term; count].join(" or "), &Nodegroups::new())
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("G@a:b", 49_000).contains("2000 terms at most"));
    assert!(refusal(r"E@\w{120}", 2000).contains("256 regular expressions at most"));
    assert!(refusal(r"E@\w{120}", 256).contains("broken regular expression"));
    assert!(Target::parse(Kind::Compound, &[r"E@web\d+\.\w+"; 256].join(" or "), &Nodegroups::new()).is_ok());
}

#[test]
fn a_path_enters_lists_and_reads_a_step_as_yaml() {
    let grains = json!({"roles": ["a", {"k": 1}], "on": {"true": 2}, "ports": [{"80": 3, "0": 4}]});
    let at = |path| consul_mine_target::grain_at(grains.as_object().unwrap(), path).cloned();
    assert_eq!(
        ["roles:0", "roles:-1:k", "roles:k", "on:True", "ports:80", "roles:2"].map(at),
        [Some(json!("a")), Some(json!(1)), Some(json!(1)), Some(json!(2)), Some(json!(3)), None]
    );
    assert_eq!(at("ports:0:0"), Some(json!(4)));
}

#[test]
fn nodegroups_may_be_a_list_of_mappings() {
    let read = consul_mine_target::read_nodegroups::<serde_json::Value>;
    assert_eq!(
        read(json!([{"a": "a*"}, {"b": ["b1"]}])).unwrap(),
        read(json!({"a": "a*", "b": ["b1"]})).unwrap()
    );
    assert!(read(json!(["a"])).is_err());
}
