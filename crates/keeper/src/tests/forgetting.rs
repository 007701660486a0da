//! Who is forgotten, when, and how much of it.

use consul_mine_layout::{DownNote, Remember, State};

use super::*;
use crate::{find_leftovers, read_fleet};

/// Makes the hosts' sessions belong to no node of their own, where a test is about keys alone.
fn without_nodes(consul: Consul) -> Consul {
    consul.world().data.nodes.clear();
    consul
}

#[tokio::test]
async fn a_host_is_noted_and_then_forgotten_whole_with_its_node() {
    for remember in [Remember::Always, Remember::TwoDays] {
        let (consul, mut keeper) = (fleet(&["web10"]), keeper(Some(60), None));
        consul.start_with("web1", remember, 70);
        let neighbour = consul.keys_of("web10");
        consul.kill("web1");
        assert_eq!(run(&mut keeper, &consul, 100..160).await, []);
        assert_eq!(consul.note("web1").unwrap().since, START + 100);
        let events = run(&mut keeper, &consul, 160..300).await;
        assert_eq!(events, [(165, Event::Forgot(id("web1"))), (225, Event::RemovedNode(id("web1")))]);
        assert_eq!((consul.keys_of("web1"), consul.keys_of("web10")), (vec![], neighbour));
        assert_eq!(consul.world().data.sessions.len(), 1);
    }
}

#[tokio::test]
async fn the_note_of_a_host_whose_two_days_are_over_goes_too() {
    let (consul, mut keeper) = (fleet(&["b"]), keeper(None, None));
    consul.start_with("a", Remember::TwoDays, 1);
    consul.kill("a");
    run(&mut keeper, &consul, 0..10).await;
    consul.expire_copies("a");
    assert_eq!(consul.keys_of("a"), ["down/a"]);
    run(&mut keeper, &consul, 10..15).await;
    assert_eq!(consul.keys_of("a"), [""; 0]);
}

#[tokio::test]
async fn by_default_nobody_is_forgotten_and_an_idle_round_reads_one_key() {
    let (consul, mut keeper) = (fleet(&["a", "b"]), keeper(None, None));
    consul.kill("a");
    run(&mut keeper, &consul, 0..100).await;
    let counts = || {
        let world = consul.world();
        (world.writes, world.requests)
    };
    let (writes, requests) = counts();
    assert_eq!(run(&mut keeper, &consul, 100..3100).await, []);
    assert_eq!(counts(), (writes, requests + 600));
    assert_eq!(keeper.fleet().counts(START).states, [(State::Up, 1), (State::Down, 1)].into());
}

#[tokio::test]
async fn a_stopped_host_ages_by_the_keepers_clock() {
    let (consul, mut keeper) = (without_nodes(fleet(&["a", "b"])), keeper(Some(60), None));
    consul.kill("a");
    consul.edit_manifest("a", |manifest| manifest.stopped = Some(0));
    assert_eq!(run(&mut keeper, &consul, 1000..1100).await, [(1065, Event::Forgot(id("a")))]);
}

#[tokio::test]
async fn a_return_that_no_keeper_saw_starts_the_age_again() {
    let (consul, mut keeper) = (fleet(&["a", "b"]), keeper(Some(60), None));
    consul.kill("a");
    run(&mut keeper, &consul, 0..50).await;
    consul.start("a");
    consul.kill("a");
    assert_eq!(run(&mut keeper, &consul, 50..200).await[0], (115, Event::Forgot(id("a"))));
}

#[tokio::test]
async fn a_second_keeper_goes_on_from_the_time_that_the_first_has_watched() {
    let consul = fleet(&["a", "b"]);
    consul.kill("a");
    run(&mut keeper(Some(600), None), &consul, 0..305).await;
    let events = run(&mut keeper(Some(600), None), &consul, 1000..2000).await;
    assert_eq!(events[0], (1305, Event::Forgot(id("a"))));
}

#[tokio::test]
async fn a_note_with_only_a_date_keeps_it_and_erases_nothing_early() {
    let consul = fleet(&["a", "b"]);
    consul.kill("a");
    let index = consul.world().data.keys["mine/manifests/a"].index;
    consul.put("down/a", format!(r#"{{"manifest_index":{index},"since":{START}}}"#).as_bytes());
    let mut keeper = keeper(Some(600), None);
    assert_eq!(run(&mut keeper, &consul, 1000..1600).await, []);
    assert_eq!(consul.note("a").unwrap().since, START);
    assert_eq!(run(&mut keeper, &consul, 1600..1610).await, [(1605, Event::Forgot(id("a")))]);
}

#[tokio::test]
async fn of_two_keepers_at_once_the_first_note_stands() {
    for request in 0.. {
        let consul = fleet(&["a", "b"]);
        consul.kill("a");
        let manifest_index = consul.world().data.keys["mine/manifests/a"].index;
        let first = DownNote { manifest_index, since: 7, ..DownNote::default() };
        before_request(&consul, request, move |consul| {
            if consul.note("a").is_none() {
                consul.put("down/a", &serde_json::to_vec(&first).unwrap());
            }
        });
        let writes = consul.world().writes;
        run(&mut keeper(None, None), &consul, 100..120).await;
        if consul.note("a") != Some(first) {
            // Ours was first, since it wrote before that request.
            assert!(request > 10 && consul.world().writes == writes + 1, "request {request}");
            break;
        }
    }
}

#[tokio::test]
async fn keep_spares_the_hosts_that_match_and_those_in_doubt() {
    let down = ["web", "db", "ca", "corrupt", "withheld", "tmp"];
    let consul = without_nodes(fleet(&[&down[..], &["up"]].concat()));
    consul.put("copies/corrupt/grains", b"{");
    consul.put("copies/tmp/grains", b"{");
    consul.put("copies/withheld/grains", b"{}");
    consul.edit_manifest("withheld", |manifest| manifest.withheld_grains = vec!["role".into()]);
    down.iter().for_each(|id| consul.kill(id));
    let mut keeper = keeper(Some(1), Some("ca or G@role:db and not tmp"));
    let events = run(&mut keeper, &consul, 0..500).await;
    assert_eq!(
        events.into_iter().map(|(_, event)| event).collect::<Vec<_>>(),
        [
            Event::Kept(id("ca")),
            Event::KeptInDoubt(id("corrupt")),
            Event::Kept(id("db")),
            Event::Forgot(id("tmp")),
            Event::Forgot(id("web")),
            Event::KeptInDoubt(id("withheld")),
        ]
    );
    assert_eq!(keeper.fleet().overdue(START + DAY).count(), 0);
}

#[tokio::test]
async fn a_subnet_spares_a_host_that_withholds_its_addresses() {
    let consul = without_nodes(fleet(&["secretive", "elsewhere", "up"]));
    consul.put("copies/elsewhere/grains", br#"{"ipv4": ["10.0.0.1"]}"#);
    consul.edit_manifest("secretive", |manifest| manifest.withheld_grains = vec!["ipv4".into()]);
    ["secretive", "elsewhere"].iter().for_each(|id| consul.kill(id));
    let events = run(&mut keeper(Some(1), Some("S@127.0.0.0/8")), &consul, 0..50).await;
    assert_eq!(events, [(5, Event::Forgot(id("elsewhere"))), (5, Event::KeptInDoubt(id("secretive")))]);
}

#[tokio::test]
async fn a_host_that_returns_between_any_two_requests_loses_nothing() {
    let whole = fleet(&["a"]).keys_of("a");
    for has_manifest in [true, false] {
        for request in 0.. {
            let consul = fleet(&["a"]);
            consul.kill("a");
            if !has_manifest {
                consul.delete("manifests/a");
            }
            let has_returned = before_request(&consul, request, |consul| consul.start("a"));
            run(&mut keeper(Some(0), None), &consul, 0..20).await;
            let mut keys = consul.keys_of("a");
            if !has_returned.get() {
                assert_eq!(keys, [""; 0], "it never returned, so it is gone");
                break;
            }
            keys.retain(|key| key != "down/a");
            assert_eq!(keys, whole, "request {request}");
        }
    }
}

#[tokio::test]
async fn a_manifest_with_a_huge_hint_is_erased_like_the_others() {
    let consul = without_nodes(fleet(&["a", "b", "up"]));
    consul.edit_manifest("a", |manifest| manifest.hints.insert(0, format!("tag/{}", "x".repeat(524_000))));
    ["a", "b"].iter().for_each(|id| consul.kill(id));
    let events = run(&mut keeper(Some(1), None), &consul, 0..50).await;
    assert_eq!(events, [(5, Event::Forgot(id("a"))), (5, Event::Forgot(id("b")))]);
    assert_eq!([consul.keys_of("a"), consul.keys_of("b")].concat(), [""; 0]);
}

#[tokio::test]
async fn a_host_that_cannot_be_erased_is_named_once_and_holds_up_no_other() {
    let (consul, mut keeper) = (without_nodes(fleet(&["a", "b", "up"])), keeper(Some(1), None));
    ["a", "b"].iter().for_each(|id| consul.kill(id));
    consul.world().denied.push("mine/copies/a/".into());
    let events = run(&mut keeper, &consul, 0..300).await;
    assert!(
        matches!(&events[..], [(5, Event::Failed(a, _)), (5, Event::Forgot(_))] if *a == id("a")),
        "{events:?}"
    );
    assert_eq!(keeper.fleet().overdue(START).collect::<Vec<_>>(), [&id("a")]);

    consul.world().denied.clear();
    assert_eq!(run(&mut keeper, &consul, 300..400).await, [(305, Event::Forgot(id("a")))]);
}

#[tokio::test]
async fn a_key_too_long_to_delete_holds_up_no_other() {
    let (consul, mut keeper) = (without_nodes(fleet(&["b", "up"])), keeper(Some(40), None));
    consul.put(&format!("hints/tag/{}/a", "x".repeat(530_000)), b"");
    consul.kill("b");
    let events = run(&mut keeper, &consul, 0..300).await;
    assert!(matches!(&events[..], [(0, Event::Failed(..)), (45, Event::Forgot(_))]), "{events:?}");
}

#[tokio::test]
async fn a_host_is_overdue_once_its_keeper_has_stopped() {
    let consul = fleet(&["a", "b"]);
    consul.kill("a");
    run(&mut keeper(Some(600), None), &consul, 0..100).await;
    let fleet = read_fleet(&consul, &Prefix::default()).await.unwrap();
    assert_eq!([650, 700].map(|seconds| fleet.overdue(START + seconds).count()), [0, 1]);
}

#[tokio::test]
async fn leftovers_are_swept_and_all_else_is_spared() {
    let (consul, prefix) =
        (fleet(&["up", "down", "orphan", "downgraded", "evicted", "newer"]), Prefix::default());
    ["down", "orphan", "evicted", "newer"].iter().for_each(|id| consul.kill(id));
    consul.delete("manifests/orphan");
    consul.start_bare("downgraded");
    consul.put("evicted/evicted", b"");
    consul.edit_manifest("newer", |manifest| manifest.format = 2);
    consul.put("copies/up/data/on_its_way", b"1");
    let spared = ["up", "down", "newer"].map(|id| consul.keys_of(id));
    consul.put("copies/down/data/unnamed", b"1");
    consul.put("down/nobody", b"{");

    let found = find_leftovers(&consul, &prefix, &read_fleet(&consul, &prefix).await.unwrap()).await.unwrap();
    assert_eq!(found.into_keys().collect::<Vec<_>>(), ["down", "downgraded", "orphan"].map(id));
    run(&mut keeper(None, None), &consul, 0..60).await;
    consul.delete("down/down");
    assert_eq!(["up", "down", "newer"].map(|id| consul.keys_of(id)), spared);
    assert_eq!(consul.keys_of("downgraded"), ["hosts/downgraded"]);
    assert_eq!(consul.keys_of("evicted"), ["evicted/evicted"]);
    assert_eq!([consul.keys_of("orphan"), consul.keys_of("nobody")].concat(), [""; 0]);
}

#[tokio::test]
async fn the_node_of_a_host_that_has_a_session_and_no_key_yet_stays() {
    let consul = fleet(&["up"]);
    consul.start_bare("starting");
    consul.delete("hosts/starting");
    assert_eq!(run(&mut keeper(None, None), &consul, 0..200).await, []);
    assert!(consul.world().data.nodes.contains("consul-mine.starting"));
}
