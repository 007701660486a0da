//! Which answers the markers of returning hosts hold back.

use serde_json::json;

use super::memory::{Memory, Phase};
use super::{host, query};
use crate::States;

/// Hosts `web0`... and `db0`..., of which the first web hosts have just returned, and the last are down.
fn fleet(web: usize, returned: usize, down: usize, cause: &str) -> Memory {
    let phase = |n| if n < web - down { Phase::Up } else { Phase::Down };
    let hosts = (0..web).map(|n| host(&format!("web{n}"), phase(n), json!({"role": "web"})));
    let others = (0..20).map(|n| host(&format!("db{n}"), Phase::Up, json!({"role": "db"})));
    let memory = Memory::with(&Vec::from_iter(hosts.chain(others)));
    let marker = json!({"cause": cause, "remembered": true}).to_string();
    for n in 0..returned {
        memory.consul.world().put(&format!("mine/returned/web{n}"), marker.as_bytes(), Some("marker"));
    }
    memory
}

fn is_refilling(memory: &Memory, target: &str, states: States) -> bool {
    memory.answer(&query(target, states)).refill.is_some()
}

#[test]
fn a_wipe_holds_back_every_answer() {
    let memory = fleet(1, 1, 0, "wiped");
    for target in ["*", "G@role:db", "nobody", "not G@role:web", "G@fqdn:x", "web0 and db0"] {
        for states in [States::Up, States::IncludeDown] {
            assert!(is_refilling(&memory, target, states), "{target}");
        }
    }
}

#[test]
fn hosts_that_were_lost_together_hold_back_only_the_answers_that_lack_them() {
    let memory = fleet(20, 8, 12, "expired");
    for target in ["*", "G@role:web", "web*", "web19"] {
        assert!(is_refilling(&memory, target, States::Up), "{target}");
        assert!(!is_refilling(&memory, target, States::IncludeDown), "{target}");
    }
    for target in ["G@role:db", "web0"] {
        assert!(!is_refilling(&memory, target, States::Up), "{target}");
    }
    assert!(!is_refilling(&fleet(20, 20, 0, "expired"), "*", States::Up), "all are back");
}

#[test]
fn a_few_hosts_that_flap_hold_back_nothing_and_cost_no_request() {
    for target in ["*", "G@role:web"] {
        let requests = |returned| {
            let memory = fleet(20, returned, 5, "expired");
            assert!(!is_refilling(&memory, target, States::Up), "{target}");
            memory.consul.world().requests
        };
        assert_eq!(requests(2), requests(0), "{target}");
    }
}

#[test]
fn a_marker_that_no_session_holds_is_ignored() {
    let memory = fleet(1, 0, 0, "wiped");
    memory.put("mine/returned/web0", json!({"cause": "wiped", "remembered": true}));
    assert!(!is_refilling(&memory, "*", States::Up));
}
