//! What a host costs Consul, and the most that it may have.

use consul_mine_layout::{FunctionName, Out, OutState, SHARED_NODE};
use consul_mine_publish::{Content, Desired, MAX_FUNCTIONS, MAX_REASON_BYTES, check_names};
use serde_json::{Map, json};
use tokio::time::sleep;

use crate::host::{Host, LARGE, lasting, name, number, remember};
use crate::{MINUTE, SECOND, simulate};

#[test]
fn a_host_starts_with_its_sessions_one_write_and_a_read_on_either_side() {
    simulate(0..3, |consul, seed| async move {
        consul.world().data.nodes.insert(SHARED_NODE.into());
        let host = Host::started(&consul, seed, remember(seed));
        sleep(SECOND).await;
        assert!(host.is_shown());
        let world = consul.world();
        assert_eq!((world.requests as usize, world.writes), (world.data.sessions.len() + 3, 1));
    });
}

#[test]
fn a_small_change_takes_one_read_and_one_write() {
    simulate(0..3, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        let before = consul.world().requests;
        host.set("new", number(1, 0));
        assert!(host.confirm().await && host.is_shown());
        assert_eq!(consul.world().requests - before, 2);
    });
}

#[test]
fn reading_back_costs_what_has_changed() {
    simulate(0..2, |consul, seed| async move {
        let mut host = Host::started(&consul, seed, remember(seed));
        for n in 0..30 {
            host.set(&format!("large{n}"), number(n, LARGE / (1 + n as usize % 3)));
        }
        assert!(host.confirm().await);
        consul.world().bytes_read = 0;
        host.set("small", number(1, 0));
        assert!(host.confirm().await);
        sleep(MINUTE * 2).await;
        assert!(consul.world().bytes_read < 20_000);

        let index = consul.world().next_index();
        let junk = b"junk".as_slice().into();
        consul
            .world()
            .data
            .keys
            .entry("mine/data/large0/web1".into())
            .and_modify(|it| (it.value, it.index) = (junk, index));
        sleep(MINUTE).await;
        assert!(host.is_shown() && consul.world().bytes_read < LARGE + 40_000);
    });
}

fn names(count: usize, pattern: &str) -> Vec<FunctionName> {
    (0..count).map(|n| name(&format!("{n:03}{pattern}"))).collect()
}

#[test]
fn names_past_a_limit_are_refused() {
    assert_eq!(check_names(&names(MAX_FUNCTIONS, "f")), Ok(()));
    assert!(check_names(&names(MAX_FUNCTIONS + 1, "f")).unwrap_err().contains("over the limit of 1000"));
    for costly in ["x".repeat(250), "ü".repeat(42), "\u{1}".repeat(42)] {
        assert!(check_names(&names(100, &costly)).unwrap_err().contains("24 KiB"));
    }
}

#[test]
fn a_host_at_every_limit_is_published() {
    simulate(0..1, |consul, seed| async move {
        let grain =
            |n: usize| (format!("g{n}"), json!(Vec::from_iter((0..64).map(|fact| format!("{fact:0118}")))));
        let withheld: Vec<_> = (0..200).map(|n| format!("mem_total:{n:027}")).collect();
        let mut largest = Desired::new(&Map::from_iter((0..8).map(grain)), &withheld).unwrap();
        assert_eq!(largest.index().count(), 512);
        let names = names(MAX_FUNCTIONS, &"x".repeat(21));
        assert_eq!(check_names(&names), Ok(()));
        for name in &names {
            let function = largest.functions.entry(name.clone()).or_insert(Content::Restricted.into());
            function.health.failing_since = Some(1_800_000_000);
        }
        largest.unready_functions = names.into_iter().step_by(2).collect();
        largest.set_private_grains(&withheld);

        // The keys are checked once at the end, since a check at each write would take long.
        consul.world().observers.clear();
        let mut host = Host::new(&consul, "web1", seed, lasting(seed));
        host.edit(|desired| *desired = largest);
        host.start();
        assert!(host.confirm().await);
        let reason = Some("\u{1}".repeat(MAX_REASON_BYTES));
        host.edit(|desired| {
            desired.out = Some(Out { state: OutState::Drained, since: 1_800_000_000, reason })
        });
        assert!(host.confirm().await);
        let keys = consul.world().data.keys.clone();
        assert_eq!(keys.keys().filter(|key| key.starts_with("mine/copies/")).count(), MAX_FUNCTIONS + 1);
        assert_eq!(crate::promises::agree(&keys), Ok(()));
    });
}

#[test]
fn a_long_list_of_withheld_grains_names_only_the_top_level() {
    let paths = |pattern: &str| Vec::from_iter((0..2000).map(|n| pattern.replace('#', &n.to_string())));
    assert_eq!(
        Desired::new(&Map::new(), &paths("users:#:password")),
        Desired::new(&Map::new(), &["users".into()])
    );
    assert!(Desired::new(&Map::new(), &paths("token#")).unwrap_err().contains("8 KiB"));
}
