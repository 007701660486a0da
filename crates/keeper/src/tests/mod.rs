mod consul;

use std::ops::Range;
use std::time::Duration;

use consul::Consul;
use consul_mine_layout::{HostId, Prefix, Sighting, State};
use consul_mine_target::{Kind, Nodegroups, Target};

use crate::{Event, Forgotten, Hold, Keeper, Rules, find_leftovers, forget};

fn keeper(forget_after: Option<u64>, keep: Option<&str>) -> Keeper {
    let keep = keep.map(|text| Target::parse(Kind::Compound, text, &Nodegroups::default()).unwrap());
    Keeper::new(Prefix::default(), Rules { forget_after: forget_after.map(Duration::from_secs), keep })
}

fn fleet(ids: &[&str]) -> Consul {
    let consul = Consul::default();
    ids.iter().for_each(|id| consul.start(id, "web"));
    consul
}

fn id(text: &str) -> HostId {
    text.parse().unwrap()
}

/// A round every five seconds. Returns what happened, and when.
async fn run(keeper: &mut Keeper, consul: &Consul, seconds: Range<u64>) -> Vec<(u64, Event)> {
    let mut events = Vec::new();
    for now in seconds.step_by(5) {
        assert_eq!(keeper.round(consul, now).await.is_err(), consul.is_down.get());
        events.extend(keeper.events().iter().map(|event| (now, event.clone())));
    }
    events
}

#[tokio::test]
async fn a_host_is_noted_and_then_forgotten_whole() {
    let (consul, mut keeper) = (fleet(&["web1", "web10"]), keeper(Some(60), None));
    let neighbour = consul.keys_of("web10");
    consul.kill("web1");
    assert_eq!(
        run(&mut keeper, &consul, 100..300).await,
        [(100, Event::Noted(id("web1"), State::Down)), (165, Event::Forgot(id("web1")))]
    );
    assert_eq!((consul.keys_of("web1"), consul.keys_of("web10")), (vec![], neighbour));
}

#[tokio::test]
async fn by_default_nobody_is_forgotten_and_an_idle_round_reads_one_key() {
    let (consul, mut keeper) = (fleet(&["a", "b"]), keeper(None, None));
    consul.kill("a");
    run(&mut keeper, &consul, 0..100).await;
    let (index, requests) = (consul.index.get(), consul.requests.get());
    assert_eq!(run(&mut keeper, &consul, 100..5100).await, []);
    assert_eq!((consul.index.get(), consul.requests.get()), (index, requests + 1000));
    assert_eq!(keeper.census().tally().states, [(State::Up, 1), (State::Down, 1)].into());
}

#[tokio::test]
async fn a_stopped_host_ages_by_the_keepers_clock() {
    let (consul, mut keeper) = (fleet(&["a"]), keeper(Some(60), None));
    consul.kill("a");
    consul.edit_manifest("a", |manifest| manifest.stopped = Some(0));
    assert_eq!(
        run(&mut keeper, &consul, 1000..1100).await,
        [(1000, Event::Noted(id("a"), State::Stopped)), (1065, Event::Forgot(id("a")))]
    );
}

#[tokio::test]
async fn a_return_that_no_keeper_saw_starts_the_age_again() {
    let (consul, mut keeper) = (fleet(&["a"]), keeper(Some(60), None));
    consul.kill("a");
    run(&mut keeper, &consul, 0..50).await;
    consul.start("a", "web");
    consul.kill("a");
    assert_eq!(run(&mut keeper, &consul, 50..200).await.last(), Some(&(115, Event::Forgot(id("a")))));
}

#[tokio::test]
async fn a_second_keeper_goes_by_the_first_sighting_once_it_has_watched_for_itself() {
    let consul = fleet(&["a"]);
    consul.kill("a");
    run(&mut keeper(None, None), &consul, 0..5).await;
    let events = run(&mut keeper(Some(600), None), &consul, 1000..1100).await;
    assert_eq!(events, [(1035, Event::Forgot(id("a")))]);
}

#[tokio::test]
async fn of_two_keepers_at_once_the_first_sighting_stands() {
    for request in 0..17 {
        let consul = fleet(&["a"]);
        consul.kill("a");
        let first = Sighting { manifest_index: 2, since: 7 };
        let note = move |consul: &Consul| consul.put("down/a", &serde_json::to_vec(&first).unwrap(), None);
        consul.interruption.replace(Some((request, Box::new(note))));
        assert_eq!(run(&mut keeper(None, None), &consul, 100..120).await, [], "request {request}");
        assert_eq!(consul.keys.borrow()["mine/down/a"].value, serde_json::to_vec(&first).unwrap());
    }
}

#[tokio::test]
async fn keep_spares_the_hosts_that_match_and_those_in_doubt() {
    let consul = fleet(&["web", "ca", "corrupt", "withheld", "tmp", "u1", "u2", "u3", "u4", "u5", "u6"]);
    consul.start("db", "db");
    consul.put("copies/corrupt/grains", b"{", None);
    consul.put("copies/tmp/grains", b"{", None);
    consul.edit_manifest("withheld", |manifest| manifest.withheld_grains = vec!["role:secret".into()]);
    ["web", "db", "ca", "corrupt", "withheld", "tmp"].iter().for_each(|id| consul.kill(id));
    let events = run(&mut keeper(Some(1), Some("ca or G@role:db and not tmp")), &consul, 0..50).await;
    assert_eq!(
        events.into_iter().filter(|(now, _)| *now > 0).map(|(_, event)| event).collect::<Vec<_>>(),
        [
            Event::Kept(id("ca")),
            Event::KeptInDoubt(id("corrupt")),
            Event::Kept(id("db")),
            Event::Forgot(id("tmp")),
            Event::Forgot(id("web")),
            Event::KeptInDoubt(id("withheld")),
        ]
    );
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
            consul.interruption.replace(Some((request, Box::new(|consul| consul.start("a", "web")))));
            run(&mut keeper(Some(0), None), &consul, 0..20).await;
            if consul.interruption.take().is_some() {
                assert_eq!(consul.keys_of("a"), [""; 0], "it never returned, so it is gone");
                break;
            }
            let mut keys = consul.keys_of("a");
            keys.retain(|key| key != "down/a");
            assert_eq!(keys, whole, "request {request}");
        }
    }
}

#[tokio::test]
async fn nothing_is_erased_until_consul_has_had_time_to_refill() {
    let faults: [fn(&Consul); 2] = [|consul| consul.is_down.set(true), |consul| consul.index.set(1)];
    for fault in faults {
        let (consul, mut keeper) = (fleet(&["a", "b"]), keeper(Some(10), None));
        consul.kill("a");
        run(&mut keeper, &consul, 0..10).await;
        fault(&consul);
        assert_eq!(run(&mut keeper, &consul, 10..15).await, []);
        consul.is_down.set(false);
        assert_eq!(run(&mut keeper, &consul, 15..40).await, []);
        assert_eq!(keeper.hold(), Some(Hold::Refilling));
        assert_eq!(run(&mut keeper, &consul, 40..50).await[0].1, Event::Forgot(id("a")));
    }
}

#[tokio::test]
async fn a_clock_that_jumps_erases_nothing_at_once() {
    let (consul, mut keeper) = (fleet(&["a"]), keeper(Some(600), None));
    consul.kill("a");
    run(&mut keeper, &consul, 0..10).await;
    assert_eq!(run(&mut keeper, &consul, 9000..9030).await, []);
}

#[tokio::test]
async fn nothing_is_erased_for_as_long_as_most_hosts_are_down_together() {
    let (consul, mut keeper) = (fleet(&["a", "b", "c", "d"]), keeper(Some(10), None));
    run(&mut keeper, &consul, 0..5).await;
    ["a", "b", "c"].iter().for_each(|id| consul.kill(id));
    assert_eq!(run(&mut keeper, &consul, 5..5000).await.len(), 3, "only the sightings");
    assert_eq!(keeper.hold(), Some(Hold::Outage));
    ["a", "b"].iter().for_each(|id| consul.start(id, "web"));
    assert_eq!(run(&mut keeper, &consul, 5000..5100).await, [(5025, Event::Forgot(id("c")))]);
}

#[tokio::test]
async fn a_keeper_that_starts_with_no_live_host_holds_too() {
    let (consul, mut keeper) = (fleet(&["a", "b", "c"]), keeper(Some(10), None));
    ["a", "b", "c"].iter().for_each(|id| consul.kill(id));
    assert_eq!(run(&mut keeper, &consul, 0..1000).await.len(), 3, "only the sightings");
    assert_eq!(keeper.hold(), Some(Hold::Outage));
}

#[tokio::test]
async fn leftovers_are_swept_and_all_else_is_spared() {
    let consul = fleet(&["up", "down", "orphan", "downgraded", "evicted", "newer"]);
    ["down", "orphan", "evicted", "newer"].iter().for_each(|id| consul.kill(id));
    consul.delete("manifests/orphan");
    consul.start_forgetful("downgraded");
    consul.put("evicted/evicted", b"", None);
    consul.edit_manifest("newer", |manifest| manifest.format = 2);
    consul.put("copies/up/data/on_its_way", b"1", None);
    let spared = ["up", "down", "newer"].map(|id| consul.keys_of(id));
    consul.put("copies/down/data/unnamed", b"1", None);
    consul.put("down/nobody", b"{", None);

    let found = find_leftovers(&consul, &Prefix::default()).await.unwrap();
    assert_eq!(found.into_keys().collect::<Vec<_>>(), ["down", "downgraded", "orphan"].map(id));
    run(&mut keeper(None, None), &consul, 0..60).await;
    consul.delete("down/down");
    assert_eq!(["up", "down", "newer"].map(|id| consul.keys_of(id)), spared);
    assert_eq!(consul.keys_of("downgraded"), ["hosts/downgraded"]);
    assert_eq!(consul.keys_of("evicted"), ["evicted/evicted"]);
    assert_eq!(consul.keys_of("orphan"), [""; 0]);
}

#[tokio::test]
async fn forget_erases_only_what_no_live_host_uses() {
    let consul = fleet(&["up", "down", "corrupt", "orphan", "downgraded"]);
    ["down", "corrupt", "orphan"].iter().for_each(|id| consul.kill(id));
    consul.put("manifests/corrupt", b"{", None);
    consul.delete("manifests/orphan");
    consul.start_forgetful("downgraded");
    consul.put("evicted/evicted", b"", None);
    let expected = [
        (id("up"), Forgotten::Refused(State::Up)),
        (id("down"), Forgotten::Erased),
        (id("corrupt"), Forgotten::Erased),
        (id("orphan"), Forgotten::Swept),
        (id("downgraded"), Forgotten::Swept),
        (id("evicted"), Forgotten::Refused(State::Evicted)),
        (id("typo"), Forgotten::Unknown),
    ];
    let ids = expected.iter().map(|(id, _)| id.clone()).collect();
    assert_eq!(forget(&consul, &Prefix::default(), &ids).await.unwrap(), expected.into());
    assert!(consul.has("hosts/downgraded") && consul.has("evicted/evicted"));
    assert_eq!(consul.keys.borrow().len(), fleet(&["up"]).keys_of("up").len() + 2);
}
