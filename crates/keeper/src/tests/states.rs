//! What a keeper reports of its hosts.

use consul_mine_layout::{Out, OutState, State};

use super::*;
use crate::{StateChange, evict, read_fleet};

async fn changes(keeper: &mut Keeper, consul: &Consul, seconds: Range<u64>) -> Vec<StateChange> {
    let events = rounds(keeper, consul, seconds.step_by(5).map(at)).await.into_iter();
    events
        .filter_map(|(_, event)| if let Event::Changed(change) = event { Some(change) } else { None })
        .collect()
}

#[tokio::test(start_paused = true)]
async fn each_change_is_reported_once_with_how_long_the_last_state_lasted() {
    let (consul, mut keeper) = (fleet(&["a", "b"]), keeper(Some(150), None));
    consul.edit_record("a", |record| record.up_since = Some(START - 1000));
    assert_eq!(changes(&mut keeper, &consul, 0..100).await, []);

    let drain = |consul: &Consul| {
        let out = Out { state: OutState::Drained, since: START + 297, reason: Some("kernel".into()) };
        consul.edit_record("a", |record| record.out = Some(out));
    };
    let stop = |consul: &Consul| {
        consul.edit_manifest("a", |manifest| manifest.stopped = Some(START + 400));
        consul.kill("a");
    };
    let steps: [fn(&Consul); 5] =
        [|consul| consul.kill("a"), |consul| consul.start("a"), drain, stop, |_| ()];
    let mut seen = Vec::new();
    for (step, start) in steps.into_iter().zip((100..).step_by(100)) {
        step(&consul);
        seen.extend(changes(&mut keeper, &consul, start..start + 100).await);
    }
    let summary: Vec<_> =
        seen.iter().map(|it| (it.previous, it.state, it.since - START, it.lasted)).collect();
    assert_eq!(
        summary,
        [
            (Some(State::Up), Some(State::Down), 100, Some(1100)),
            (Some(State::Down), Some(State::Up), 200, Some(100)),
            (Some(State::Up), Some(State::Drained), 297, Some(100)),
            (Some(State::Drained), Some(State::Stopped), 400, Some(100)),
            (Some(State::Stopped), None, 560, Some(160)),
        ]
    );
    assert_eq!(seen[2].reason.as_deref(), Some("kernel"));

    evict(&consul, &Prefix::default(), &[id("b")].into(), START + 600).await.unwrap();
    let last = changes(&mut keeper, &consul, 600..700).await;
    assert_eq!(
        last.iter().map(|it| (it.state, it.lasted)).collect::<Vec<_>>(),
        [(Some(State::Evicted), None)]
    );
}

#[tokio::test]
async fn a_keeper_starts_by_reporting_only_what_no_keeper_has_seen() {
    let consul = fleet(&["noted", "new", "up"]);
    consul.kill("noted");
    run(&mut keeper(None, None), &consul, 0..5).await;
    consul.kill("new");
    let mut keeper = keeper(None, None);
    let seen = changes(&mut keeper, &consul, 100..200).await;
    assert_eq!(seen.iter().map(|it| (it.id.as_str(), it.previous)).collect::<Vec<_>>(), [("new", None)]);
    consul.start("noted");
    assert_eq!(changes(&mut keeper, &consul, 200..205).await[0].lasted, Some(200));
}

#[tokio::test]
async fn a_host_that_stops_between_any_two_requests_is_never_called_down() {
    for request in 0.. {
        let (consul, mut keeper) = (fleet(&["a", "b"]), keeper(None, None));
        run(&mut keeper, &consul, 0..5).await;
        consul.start("b");
        let has_stopped = before_request(&consul, request, |consul| {
            consul.edit_manifest("a", |manifest| manifest.stopped = Some(START));
            consul.kill("a");
        });
        let mut seen = changes(&mut keeper, &consul, 5..10).await;
        if !has_stopped.get() {
            break;
        }
        seen.extend(changes(&mut keeper, &consul, 10..20).await);
        assert_eq!(
            seen.iter().map(|it| it.state).collect::<Vec<_>>(),
            [Some(State::Stopped)],
            "request {request}"
        );
    }
}

#[tokio::test]
async fn a_withheld_grain_counts_only_where_another_host_publishes_it() {
    let consul = fleet(&["open", "role", "password", "addresses"]);
    consul.edit_record("open", |record| record.keys = vec!["index/role/web".into()]);
    for (host, path) in [("role", "role"), ("password", "db_pass"), ("addresses", "ipv4")] {
        consul.edit_record(host, |record| {
            (record.withheld_grains, record.keys) = (vec![path.into()], vec![format!("index/{path}/==")]);
        });
    }
    let fleet = read_fleet(&consul, &Prefix::default()).await.unwrap();
    assert_eq!(fleet.withholding().map(|(_, path)| path).collect::<Vec<_>>(), ["ipv4", "role"]);
}

#[tokio::test]
async fn kernelparams_alone_is_named_and_does_not_count_as_publishing_less() {
    let consul = fleet(&["function", "grain", "plain", "whole"]);
    for host in ["function", "grain", "plain"] {
        consul.edit_record(host, |record| record.no_longer_published.grains.push("kernelparams".into()));
    }
    consul.edit_record("function", |record| record.no_longer_published.functions.push("motd".into()));
    consul.edit_record("grain", |record| record.no_longer_published.grains.push("shard".into()));
    let fleet = read_fleet(&consul, &Prefix::default()).await.unwrap();
    assert_eq!(fleet.no_longer_published().count(), 3);
    assert_eq!(fleet.publishing_less().collect::<Vec<_>>(), [&id("function"), &id("grain")]);
    assert_eq!(fleet.counts(START).publishing_less, 2);
}
