//! Presence, evictions, denials, strict queries and several datacenters.

use std::sync::Arc;
use std::time::Duration;

use consul_mine_layout::State;
use serde_json::json;

use super::memory::{Memory, Phase};
use super::{host, ids, query};
use crate::datacenters::merge;
use crate::{Error, Query, States, Want, Warning};

fn fleet() -> Memory {
    let phases = [("down", Phase::Down), ("out", Phase::Out), ("pending", Phase::Pending), ("up", Phase::Up)];
    Memory::with(&phases.map(|(id, phase)| host(id, phase, json!({"role": "web", "fqdn": "x"}))))
}

const TARGETS: [&str; 5] = ["*", "L@down,out,pending,up", "G@role:web", "not G@role:db", "G@fqdn:x"];

#[test]
fn each_host_has_its_presence_and_an_evicted_one_has_no_more() {
    let memory = fleet();
    memory.put("mine/down/down", json!({"manifest_index": 1, "since": 7}));
    memory.put("mine/evicted/pending", json!({"since": 9}));
    for target in TARGETS {
        assert_eq!(ids(&memory.answer(&query(target, States::IncludeDown))), ["down", "out", "up"]);
        let want = Want { records: true, ..Want::default() };
        let found = memory.answer(&Query { want, ..query(target, States::All) });
        let details = found.hosts.iter().map(|(_, host)| host.details.as_ref().unwrap());
        let states: Vec<_> =
            details.map(|own| (own.presence.state, own.presence.since, own.remembers)).collect();
        let mut expected =
            vec![(State::Down, Some(7), true), (State::Drained, Some(1), true), (State::Up, None, true)];
        if !target.contains("G@") {
            expected.insert(2, (State::Evicted, Some(9), false));
        }
        assert_eq!(states, expected, "{target}");
    }
}

#[test]
fn the_manifest_of_another_session_is_ignored_while_a_record_stands() {
    let memory = fleet();
    let manifest = json!({"format": 1, "agent": "", "session": "old", "machine": "", "functions": {},
        "copies": ["grains", "data/f"], "hints": []});
    memory.put("mine/manifests/pending", manifest);
    for target in TARGETS {
        assert_eq!(
            ids(&memory.answer(&query(target, States::IncludeDown))),
            ["down", "out", "up"],
            "{target}"
        );
    }
}

#[test]
fn a_denied_folder_is_never_an_empty_one() {
    let memory = fleet();
    for (denied, target) in [
        ("index/role/db/", "not G@role:db"),
        ("index/role/==/", "G@role:web"),
        ("hints/role/web/", "G@role:web"),
        ("unhinted/", "G@role:web"),
        ("manifests/", "*"),
        ("copies/", "*"),
        ("copies/down/", "*"),
        ("evicted/", "up"),
        ("hosts/", "*"),
    ] {
        memory.consul.world().denied = vec![format!("mine/{denied}")];
        let error = memory.try_answer(&query(target, States::IncludeDown)).unwrap_err();
        assert!(matches!(error, Error::Consul(consul_mine_client::Error::Denied { .. })), "{denied}");
    }
}

#[test]
fn a_strict_query_names_what_fails_or_is_pending_in_the_states_asked_for() {
    let memory = fleet();
    for (id, phase) in [("down", Phase::Down), ("out", Phase::Out)] {
        let (id, mut published) = host(id, phase, json!({"role": "web", "fqdn": "x"}));
        published.is_failing = true;
        memory.publish(&id, &published);
    }
    for target in TARGETS {
        let failing = |states| -> Vec<_> {
            let found = memory.answer(&Query { strict: true, ..query(target, states) });
            found.failing.iter().map(ToString::to_string).collect()
        };
        assert_eq!(failing(States::Up), ["f is pending on pending"], "{target}");
        let all = ["f is failing on down", "f is failing on out", "f is pending on pending"];
        assert_eq!(failing(States::IncludeDown), all, "{target}");
    }
}

#[test]
fn only_the_listed_ids_that_would_match_are_warned_of() {
    let query = query("L@up,down,typo,out and not out", States::Up);
    let mut found = fleet().answer(&query);
    found.note_missing(&query);
    assert_eq!(
        found.warnings,
        [Warning::NotThere { ids: vec!["down".parse().unwrap(), "typo".parse().unwrap()] }]
    );
}

#[test]
fn a_datacenter_is_left_out_only_if_that_is_allowed_and_another_answers() {
    let answer = |name: &str, id: &str| {
        let mut found = Memory::with(&[host(id, Phase::Up, json!({}))]).answer(&query("*", States::Up));
        found.hosts[0].1.datacenter = Some(Arc::new(name.to_owned()));
        (name.to_owned(), Ok(found))
    };
    let late = || ("far".to_owned(), Err(Error::Late { address: String::new(), limit: Duration::ZERO }));
    let denied = consul_mine_client::Error::Denied { what: String::new(), text: String::new() };

    assert_eq!(ids(&merge(vec![answer("a", "z"), answer("b", "y")], false).unwrap()), ["y", "z"]);
    let conflict = merge(vec![answer("a", "z"), answer("b", "z")], true).unwrap().checked().unwrap_err();
    assert_eq!(conflict.to_string(), "the id z is in two datacenters, a and b");
    let partial = merge(vec![answer("a", "z"), late()], true).unwrap();
    assert!(matches!(&partial.warnings[..], [Warning::DatacenterLeftOut { name, .. }] if name == "far"));
    for (answers, allow_partial) in [
        (vec![answer("a", "z"), late()], false),
        (vec![late()], true),
        (vec![answer("a", "z"), ("far".to_owned(), Err(denied.into()))], true),
    ] {
        assert!(
            matches!(merge(answers, allow_partial), Err(Error::Datacenter { name, .. }) if name == "far")
        );
    }
}
