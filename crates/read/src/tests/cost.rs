//! What a query asks of Consul follows its answer.

use consul_mine_client::{MAX_TXN_OPS, Read};
use serde_json::json;

use super::memory::{Memory, Phase};
use super::{host, query};
use crate::{Query, States};

/// The number of hosts found, of requests, and of entries that Consul sent.
fn cost(memory: &Memory, query: &Query) -> (usize, usize, usize) {
    let hosts = memory.answer(query).hosts.len();
    let world = memory.consul.world();
    (hosts, world.requests as usize, world.entries_read)
}

#[test]
fn a_large_fleet_is_read_by_prefix_and_without_its_grains() {
    let grains = |n: usize| json!({"role": n / 500, "cloud": {"zone": n / 250 % 2, "aws:name": "x"}});
    let memory =
        Memory::with(&Vec::from_iter((0..1500).map(|n| host(&format!("h{n:04}"), Phase::Up, grains(n)))));
    for (text, count) in [
        ("G@role:1", 500),
        ("G@cloud:zone:1 and not G@role:0", 500),
        ("not G@role:1", 1000),
        ("G@role:0 or L@h0501", 501),
    ] {
        assert_eq!(memory.answer(&query(text, States::Up)).hosts.len(), count, "{text}");
        let reads = memory.reads();
        assert!(
            reads.len() <= 3 * MAX_TXN_OPS && !format!("{reads:?}").contains("grains/"),
            "{text}: {reads:?}"
        );
    }
}

#[test]
fn hosts_that_are_scattered_over_a_fleet_are_read_by_name() {
    let mut rng = fastrand::Rng::with_seed(1);
    let fleet =
        (0..3000).map(|n| host(&format!("i-0{:08x}", rng.u32(..)), Phase::Up, json!({"rack": n % 5})));
    let memory = Memory::with(&Vec::from_iter(fleet));
    let (hosts, _, entries) = cost(&memory, &query("G@rack:1", States::Up));
    assert_eq!((hosts, entries), (600, 1200));
    assert_eq!(memory.reads().iter().filter(|read| matches!(read, Read::Key(_))).count(), 600);
}

#[test]
fn only_the_hosts_that_are_down_are_read_by_name() {
    let fleet = (0..1000).map(|n| {
        let (id, mut published) = host(
            &format!("h{n:03}"),
            if n % 20 == 0 { Phase::Down } else { Phase::Up },
            json!({"role": n / 100}),
        );
        published.functions = Some(if n == 0 { vec!["f".into(), "ca".into()] } else { vec!["f".into()] });
        (id, published)
    });
    let memory = Memory::with(&Vec::from_iter(fleet));
    // A host that is down costs its manifest and its value, and by a grain its hint and its grains too.
    for (text, expected) in
        [("*", 950 + 50 * 2), ("G@role:3", 95 * 3 + 5 * 4), ("G@role:3 or h000", 95 * 3 + 5 * 4 + 3)]
    {
        assert_eq!(cost(&memory, &query(text, States::IncludeDown)).2, expected, "{text}");
    }
    let mut rare = query("*", States::IncludeDown);
    rare.want.functions = vec!["ca".parse().unwrap()];
    let (hosts, _, entries) = cost(&memory, &rare);
    assert_eq!((hosts, entries), (1, 2));
}

#[test]
fn any_number_of_functions_is_answered_and_those_that_no_host_has_cost_nothing() {
    let names = |count: usize| (0..count).map(|n| format!("f{n}"));
    let fleet = |functions| {
        let hosts = (0..120).map(|n| {
            host(&format!("h{n}"), if n == 0 { Phase::Down } else { Phase::Up }, json!({"role": "web"}))
        });
        let mut hosts = Vec::from_iter(hosts);
        hosts.iter_mut().for_each(|(_, published)| published.functions = Some(names(functions).collect()));
        Memory::with(&hosts)
    };
    let asking = |target, states, functions| {
        let mut query = query(target, states);
        query.want.functions = names(functions).map(|name| name.parse().unwrap()).collect();
        query
    };
    let memory = fleet(1);
    let [one, thirty] = [1, 30].map(|functions| cost(&memory, &asking("G@role:web", States::Up, functions)));
    assert_eq!(thirty, (119, one.1 + 2, one.2));

    let memory = fleet(200);
    for target in ["h1*,h0", "L@h0,h1", "G@role:web and h?", "not G@role:db and h?", "h? and not G@fqdn:x"] {
        for states in [States::Up, States::IncludeDown] {
            let found = memory.answer(&Query { strict: true, ..asking(target, states, 200) });
            assert_eq!(found.hosts[0].0.as_str(), if states == States::Up { "h1" } else { "h0" }, "{target}");
            assert!(found.hosts.iter().all(|(_, host)| host.values().count() == 200), "{target}");
        }
    }
}
