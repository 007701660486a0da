//! Consul's routine and its accidents: clients that leave, wipes, pauses, restores and clones.

use consul_mine_layout::refill::{Cause, Return};
use consul_mine_layout::{Remember, SHARED_NODE};
use consul_mine_publish::{Content, Publication};
use consul_mine_testkit::{Consul, Data, Weather};
use tokio::time::{Instant, sleep};

use crate::copies::{MARK, lift_eviction, mark_evicted, record};
use crate::host::{Host, LARGE, TTL, drained, number, remember};
use crate::{MINUTE, RECORD, SECOND, simulate};

const OWN_NODE: &str = "consul-mine.web1";
const RETURNED: &str = "mine/returned/web1";

fn marker(consul: &Consul) -> Option<Return> {
    Return::parse(&consul.world().data.keys.get(RETURNED)?.value)
}

fn nodes_in_use(consul: &Consul) -> Vec<String> {
    let world = consul.world();
    let holders = world.data.keys.values().filter_map(|key| key.session.as_ref());
    let mut nodes = Vec::from_iter(holders.map(|id| world.data.sessions[id].info.node.clone()));
    nodes.dedup();
    nodes
}

/// Fails the story if one of these keys is ever missing.
fn require_always(consul: &Consul, keys: &'static [&'static str]) {
    consul.world().observers.push(Box::new(move |all| {
        match keys.iter().find(|key| !all.contains_key(**key)) {
            Some(key) => Err(format!("{key} was missing")),
            None => Ok(()),
        }
    }));
}

fn restore(consul: &Consul, snapshot: &Data) {
    consul.world().restore(snapshot.clone());
}

#[test]
fn a_client_that_leaves_ends_no_session() {
    simulate(0..6, |consul, seed| async move {
        let host = Host::published(&consul, seed, remember(seed)).await;
        let keys = consul.world().data.keys.clone();
        consul.world().remove_node("client");
        sleep(MINUTE).await;
        assert!(consul.world().data.keys == keys && host.report().node_rules.is_empty());
        assert_eq!(nodes_in_use(&consul), [SHARED_NODE]);
    });
}

#[test]
fn a_node_that_was_removed_is_put_back() {
    simulate(0..6, |consul, seed| async move {
        let host = Host::published(&consul, seed, remember(seed)).await;
        consul.world().remove_node(SHARED_NODE);
        sleep(SECOND * 2).await;
        assert!(host.is_shown());
        assert_eq!(nodes_in_use(&consul), [SHARED_NODE]);
    });
}

#[test]
fn a_host_moves_to_the_best_node_of_its_token_with_no_gap() {
    simulate(0..9, |consul, seed| async move {
        let deny =
            |nodes: &[&str]| consul.world().denied_nodes = nodes.iter().map(|&node| node.into()).collect();
        deny(&[SHARED_NODE, OWN_NODE]);
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        require_always(&consul, &[RECORD, "mine/grains/web1", "mine/manifests/web1"]);
        assert_eq!(nodes_in_use(&consul), ["client"]);
        assert!(host.report().node_rules.concat().contains("node \"consul-mine.web1\""));

        for (denied, node) in [(SHARED_NODE, OWN_NODE), (OWN_NODE, SHARED_NODE)] {
            deny(&[denied]);
            sleep(MINUTE).await;
            assert!(
                host.is_shown() && host.report().node_rules.is_empty() && host.report().error().is_none()
            );
            assert_eq!(nodes_in_use(&consul), [node]);
        }
        assert_eq!(host.report().sessions_lost, 0);
        consul.world().observers.clear();
        assert!(host.stop().await && !consul.has(RECORD));
    });
}

#[test]
fn a_host_removes_its_own_node_with_its_last_session() {
    simulate(0..6, |consul, seed| async move {
        consul.world().denied_nodes = [SHARED_NODE.into()].into();
        let has_node = || consul.world().data.nodes.contains(OWN_NODE);
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        let mut second = Host::started(&consul, seed + 1, Remember::Never);
        sleep(SECOND).await;
        assert!(second.stop().await && host.is_shown() && host.report().sessions_lost == 0);
        assert!(host.stop().await);
        assert_eq!(has_node(), remember(seed) == Remember::TwoDays);

        host.start();
        assert!(host.confirm().await && has_node());
        mark_evicted(&consul, "web1");
        sleep(MINUTE).await;
        assert!(!has_node());
    });
}

#[test]
fn a_given_node_wins_and_is_not_registered() {
    simulate(0..1, |consul, seed| async move {
        let mut host = Host::new(&consul, "web1", seed, Remember::TwoDays);
        host.identity.node = Some("given".into());
        host.start();
        assert!(!host.confirm().await && host.report().error().unwrap().is_node_missing());
        consul.world().data.nodes.insert("given".into());
        assert!(host.confirm().await);
        assert_eq!(nodes_in_use(&consul), ["given"]);
    });
}

#[test]
fn a_host_says_what_it_lost_as_it_comes_back() {
    type Accident = fn(&Consul);
    let expire: Accident = |consul| consul.world().end_sessions(|_, session| session.ttl == TTL);
    let wipe: Accident = |consul| {
        consul.world().index = 0;
        restore(consul, &Data::default());
    };
    for (accident, cause) in [(expire, Cause::Expired), (wipe, Cause::Wiped)] {
        simulate(0..12, |consul, seed| async move {
            consul.world().index = 1000;
            let host = Host::published(&consul, seed, remember(seed)).await;
            assert_eq!(marker(&consul), None, "a start is no return");
            accident(&consul);
            while !consul.has(RECORD) {
                consul.pass(1..2).await;
            }
            let expected = Some(Return { cause, remembered: remember(seed) != Remember::Never });
            assert_eq!(marker(&consul), expected);
            sleep(SECOND * 4).await;
            assert!(host.is_shown() && marker(&consul) == expected);
            sleep(SECOND * 2).await;
            assert_eq!(marker(&consul), None);
        });
    }
}

#[test]
fn a_marker_ends_within_a_minute_whatever_its_host_does() {
    simulate(0..4, |consul, seed| async move {
        let mut host = Host::new(&consul, "web1", seed, Remember::TwoDays);
        host.identity.ttl = MINUTE * 60;
        host.start();
        assert!(host.confirm().await);
        let lose_session = || consul.world().end_sessions(|_, session| session.ttl == MINUTE * 60);
        let mut was_clear = false;
        for _ in 0..20 {
            lose_session();
            sleep(SECOND * 3).await;
            was_clear |= !record(&consul).keys.contains(&"returned".into());
        }
        assert!(was_clear, "a host that flaps has had its marker for a minute");
        sleep(SECOND * 6).await;
        lose_session();
        sleep(SECOND).await;
        assert!(marker(&consul).is_some());
        host.kill();
        sleep(SECOND * 20).await;
        assert!(consul.has(RECORD) && marker(&consul).is_none());
    });
}

#[test]
fn a_host_that_waits_minutes_for_its_turn_still_says_what_it_lost() {
    simulate(0..6, |consul, seed| async move {
        let host = Host::published(&consul, seed, Remember::TwoDays).await;
        consul.world().read_only = [RECORD.into()].into();
        restore(&consul, &Data::default());
        sleep(MINUTE * 3).await;
        consul.world().read_only.clear();
        while !consul.has(RECORD) {
            consul.pass(1..2).await;
        }
        assert_eq!(marker(&consul).map(|marker| marker.cause), Some(Cause::Wiped));
        sleep(SECOND * 6).await;
        assert!(host.is_shown() && marker(&consul).is_none());
    });
}

#[test]
fn a_host_that_cannot_finish_its_return_drops_its_marker_within_a_minute() {
    simulate(0..6, |consul, seed| async move {
        let host = Host::published(&consul, seed, Remember::TwoDays).await;
        host.set("large", number(1, LARGE));
        sleep(SECOND * 5).await;
        consul.world().observers.clear();
        restore(&consul, &Data::default());
        consul
            .before_each_request(|consul| consul.world().put("mine/data/large/web1", b"1", Some("another")));
        sleep(SECOND * 10).await;
        assert!(!host.is_shown() && marker(&consul).is_some());
        sleep(SECOND * 50).await;
        assert!(!host.is_shown() && marker(&consul).is_none());
    });
}

#[test]
fn a_restore_is_repaired_in_seconds() {
    simulate(0..120, |consul, seed| async move {
        let is_remote = seed % 4 == 3;
        consul.world().is_remote = is_remote;
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        let snapshot = consul.world().data.clone();
        match host.rng.u8(..4) {
            // This one leaves the record as it is.
            0 => host.set("f", number(1000, 0)),
            1 => host.edit(|desired| desired.out = drained()),
            2 => consul.world().end_sessions(|_, session| session.ttl == TTL),
            _ => host.change(),
        }
        consul.pass(20_000..80_000).await;
        restore(&consul, &snapshot);
        let deadline = Instant::now() + if is_remote { TTL / 2 + SECOND * 2 } else { SECOND * 3 };
        while !host.is_shown() || marker(&consul).is_none() {
            assert!(Instant::now() < deadline);
            sleep(SECOND / 2).await;
        }
        assert_eq!(marker(&consul).map(|marker| marker.cause), Some(Cause::Restored));
    });
}

#[test]
fn an_eviction_outlasts_a_restore_and_a_wipe() {
    simulate(0..24, |consul, seed| async move {
        let (is_wipe, may_write_mark) = (seed % 2 == 1, seed % 4 < 2);
        consul.world().index = 1000;
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        let snapshot = if is_wipe { Data::default() } else { consul.world().data.clone() };
        mark_evicted(&consul, "web1");
        consul.world().end_sessions(|_, session| session.ttl == TTL);
        sleep(SECOND * 5).await;
        consul.world().read_only = [MARK.into()].into_iter().filter(|_| !may_write_mark).collect();
        restore(&consul, &snapshot);
        if is_wipe {
            consul.world().index = 0;
        } else {
            consul.world().put("another/key", b"", None);
            consul.world().delete("another/key");
        }
        for wait in [SECOND * 3, MINUTE] {
            sleep(wait).await;
            assert_eq!(consul.world().data.keys.len(), usize::from(may_write_mark));
            let report = host.report();
            assert_eq!((report.state(), report.eviction_undone), (Publication::Evicted, !may_write_mark));
        }
        if !may_write_mark {
            host.start();
            sleep(MINUTE).await;
            assert!(!consul.has(RECORD));
            mark_evicted(&consul, "web1");
            sleep(SECOND * 3).await;
        }
        lift_eviction(&consul, "web1");
        sleep(SECOND * 4).await;
        assert!(host.is_shown() && marker(&consul).is_none() && !host.report().eviction_undone);
    });
}

#[test]
fn a_clone_leaves_the_id_to_the_machine_that_it_was_made_from() {
    simulate(0..36, |consul, seed| async move {
        consul.world().is_remote = seed % 4 == 3;
        let mut original = Host::published(&consul, seed, remember(seed)).await;
        require_always(&consul, &[RECORD]);
        let mut clone = Host::new(&consul, "web1", seed, remember(seed));
        clone.sessions.lock().unwrap().clone_from(&original.sessions.lock().unwrap());
        if seed.is_multiple_of(2) {
            clone.change();
        }
        clone.start();
        sleep(TTL * 2).await;
        let states = (original.report().state(), clone.report().state());
        assert_eq!(states, (Publication::Published, Publication::Duplicate));
        assert!(clone.stop().await && original.is_shown() && original.send().await);
    });
}

#[test]
fn keys_that_no_record_names_do_not_outlast_a_restart() {
    simulate(0..12, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        host.kill();
        consul.world().observers.clear();
        consul.world().delete(RECORD);
        (0..4).for_each(|_| host.change());
        host.start();
        assert!(host.confirm().await && host.is_shown());
        assert_eq!(crate::promises::agree(&consul.world().data.keys), Ok(()));
    });
}

/// Consul has no way to make the first write of a value that is too large for a transaction depend on anything.
#[test]
fn a_large_value_that_lands_late_is_put_right_within_seconds() {
    simulate(0..60, |consul, seed| async move {
        let host = Host::published(&consul, seed, remember(seed)).await;
        consul.world().observers.clear();
        consul.world().acquires_may_be_late = true;
        consul.set_weather(Weather::Stormy);
        for round in 0..4 {
            host.set(&format!("large{round}"), number(round, LARGE));
            consul.pass(200..1500).await;
            host.set(&format!("large{round}"), Content::NoValue);
        }
        consul.set_weather(Weather::Calm);
        sleep(SECOND * 11).await;
        assert!(host.is_shown());
    });
}
