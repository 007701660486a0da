//! What becomes of a host's copies, case by case.

use std::time::Duration;

use consul_mine_layout::{Column, HostRecord, Manifest, Remember};
use consul_mine_publish::{Content, Publication};
use consul_mine_testkit::{Consul, Weather};
use tokio::time::sleep;

use crate::host::{Host, LARGE, TTL, drained, lasting, name, number, remember};
use crate::{MINUTE, promises, simulate};

const LIVE: &str = "mine/data/f/web1";
const COPY: &str = "mine/copies/web1/data/f";
pub const MARK: &str = "mine/evicted/web1";
/// What a token needs for copies, beside the live keys.
const NEW_KEYS: [&str; 5] =
    ["mine/manifests/", "mine/copies/", "mine/hints/", "mine/unhinted/", "mine/evicted/"];

fn manifest(consul: &Consul) -> Manifest {
    Manifest::parse(&consul.world().data.keys["mine/manifests/web1"].value).unwrap()
}

pub fn record(consul: &Consul) -> HostRecord {
    HostRecord::parse(&consul.world().data.keys["mine/hosts/web1"].value).unwrap()
}

fn has_lasting_keys(consul: &Consul) -> bool {
    consul
        .world()
        .data
        .keys
        .keys()
        .any(|key| key != MARK && NEW_KEYS.iter().any(|start| key.starts_with(start)))
}

/// Marks a host as `consul-mine evict` does first.
pub fn mark_evicted(consul: &Consul, id: &str) {
    consul.world().put(&format!("mine/evicted/{id}"), b"", None);
}

pub fn lift_eviction(consul: &Consul, id: &str) {
    consul.world().delete(&format!("mine/evicted/{id}"));
}

#[test]
fn a_dead_host_is_remembered_for_two_days_and_leaves_nothing_behind() {
    simulate(0..1, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, Remember::TwoDays).await;
        let copies_session = || consul.world().data.keys[COPY].session.clone().unwrap();
        let (first, hour) = (copies_session(), MINUTE * 60);
        for machine in ["the same", "the same", "rebuilt"] {
            host.die();
            host.identity.machine = machine.into();
            host.reboot();
            assert!(host.send().await && host.is_shown());
            assert_eq!((copies_session(), consul.world().data.sessions.len()), (first.clone(), 2));
        }
        sleep(hour * 3).await;
        host.kill();
        sleep(hour * 46).await;
        assert!(consul.has(COPY) && !consul.has(LIVE));
        sleep(hour * 2).await;
        let left = consul.world().data.clone();
        assert!(left.keys.is_empty() && left.sessions.is_empty());
    });
}

#[test]
fn a_session_that_the_manifest_merely_names_is_neither_used_nor_ended() {
    simulate(0..3, |consul, seed| async move {
        let mut other = Host::new(&consul, "db1", seed, Remember::TwoDays);
        other.start();
        assert!(other.confirm().await);
        let foreign = consul.world().data.keys["mine/manifests/db1"].session.clone().unwrap();
        consul.world().put("mine/manifests/web1", &Manifest::default().to_bytes(), Some(&foreign.0));
        let host = Host::published(&consul, seed, remember(seed)).await;
        assert!(host.is_shown() && other.is_shown());
        assert!(consul.world().data.keys[COPY].session != Some(foreign));
    });
}

#[test]
fn the_record_and_the_manifest_say_what_the_master_may_have() {
    simulate(0..1, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, Remember::TwoDays).await;
        let asks_master = |function| {
            (
                record(&consul).master_may_have(&name(function)),
                manifest(&consul).master_may_have(&name(function)),
            )
        };
        assert!(consul.has("mine/settled/web1") && asks_master("other") == (false, false));
        host.set("early", number(1, 0));
        host.edit(|desired| {
            desired.settled = false;
            desired.deleted.insert(name("old"));
            desired.provisional.insert(name("early"));
            desired.inexact.insert(name("f"));
        });
        assert!(host.confirm().await && !consul.has("mine/settled/web1"));
        assert_eq!(
            ["f", "old", "early", "other"].map(asks_master),
            [false, false, true, true].map(|it| (it, it))
        );
        assert!(consul.has(LIVE) && consul.has("mine/restricted/f/web1"));
    });
}

#[test]
fn a_pending_function_keeps_its_copy_across_a_reboot_but_is_not_served() {
    simulate(0..10, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, lasting(seed)).await;
        host.edit(|desired| desired.functions.get_mut("f").unwrap().health.failing_since = Some(7));
        assert!(host.confirm().await);
        let before = consul.world().data.keys[COPY].clone();
        host.die();
        for restart in [Host::reboot, Host::start] {
            restart(&mut host);
            assert!(host.confirm().await && !consul.has(LIVE));
            assert!(
                consul.world().data.keys[COPY] == before && manifest(&consul).names(&Column::Data(name("f")))
            );
            assert_eq!(record(&consul).functions["f"].failing_since, Some(7));
        }
    });
}

#[test]
fn a_rebuilt_host_keeps_no_copy() {
    simulate(0..10, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, lasting(seed)).await;
        host.die();
        host.identity.machine = "another".into();
        host.reboot();
        assert!(host.confirm().await && host.is_shown() && !consul.has(COPY));
    });
}

#[test]
fn a_restart_keeps_a_pending_value_unless_its_call_has_changed() {
    simulate(0..10, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        let before = consul.world().data.keys[LIVE].value.clone();
        host.edit(|desired| desired.out = drained().filter(|_| desired.remember == Remember::Never));
        assert!(host.confirm().await);
        host.set("f", Content::Pending);
        host.start();
        host.edit(|desired| desired.out = None);
        assert!(host.confirm().await && consul.world().data.keys[LIVE].value == before);

        host.set("f", Content::NoValue);
        assert!(host.confirm().await && !consul.has(LIVE) && !consul.has(COPY));
        assert!(record(&consul).functions.contains_key("f"));
    });
}

#[test]
fn a_value_that_was_deleted_or_restricted_leaves_no_copy() {
    simulate(0..60, |consul, seed| async move {
        let mut host = Host::started(&consul, seed, lasting(seed));
        host.set("f", number(1, LARGE));
        // Some die between the write of the copy and that of the manifest which names it.
        consul.pass(0..500).await;
        host.die();
        if seed.is_multiple_of(2) {
            host.set("f", Content::Restricted);
        } else {
            host.edit(|desired| _ = desired.functions.remove("f"));
        }
        host.start();
        assert!(host.confirm().await && host.is_shown() && !consul.has(COPY));
    });
}

#[test]
fn an_agent_that_no_longer_remembers_cleans_up() {
    simulate(0..40, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, lasting(seed)).await;
        if seed.is_multiple_of(2) {
            assert!(host.stop().await);
        }
        host.change_readiness();
        host.edit(|desired| desired.remember = Remember::Never);
        host.start();
        assert!(host.confirm().await && host.is_shown());
        assert!(host.stop().await && consul.world().data.keys.is_empty());
        assert!(consul.world().data.sessions.is_empty());
    });
}

#[test]
fn a_stop_is_recorded_before_the_host_leaves_and_cleared_when_it_returns() {
    simulate(0..10, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, lasting(seed)).await;
        consul.world().observers.push(Box::new(|keys| {
            let hosts = promises::by_host(keys);
            let is_down = |host: &promises::HostKeys| {
                host.live.is_empty() && host.manifest().unwrap().stopped.is_none()
            };
            if hosts.values().any(is_down) { Err("a host that stops looked down".into()) } else { Ok(()) }
        }));
        host.change_readiness();
        consul.pass(0..40).await;
        assert!(
            host.stop().await && manifest(&consul).stopped.is_some() && consul.has(COPY) && !consul.has(LIVE)
        );
        host.start();
        assert!(host.confirm().await && host.is_shown() && manifest(&consul).stopped.is_none());
    });
}

#[test]
fn a_token_with_no_right_to_copies_still_publishes_and_drains() {
    simulate(0..20, |consul, seed| async move {
        consul.world().denied = NEW_KEYS.map(String::from).to_vec();
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        assert!(consul.has(LIVE));
        assert_eq!(consul.world().data.sessions.len(), 1);
        host.edit(|desired| desired.out = drained());
        assert!(host.confirm().await && !consul.has(LIVE) && record(&consul).out.is_some());
        let rules = host.report().missing_rules.concat();
        assert!(rules.contains("\"mine/copies/web1/\"") && rules.contains(MARK));
        let writes = consul.world().writes;
        sleep(MINUTE * 2).await;
        assert_eq!((consul.world().writes, host.report().sessions_lost), (writes, 0));

        consul.world().denied.clear();
        sleep(MINUTE).await;
        assert!(host.is_shown() && host.report().missing_rules.is_empty());
    });
}

#[test]
fn a_denied_function_counts_as_failing_and_has_no_copy() {
    simulate(0..10, |consul, seed| async move {
        consul.world().denied = vec!["mine/data/f/".into()];
        let mut host = Host::published(&consul, seed, lasting(seed)).await;
        for health in [&record(&consul).functions["f"], &manifest(&consul).functions["f"]] {
            assert!(health.denied && health.failing_since.is_some() && !consul.has(COPY));
        }
        let writes = consul.world().writes;
        sleep(MINUTE * 2).await;
        assert_eq!(consul.world().writes, writes);

        consul.world().denied.clear();
        assert!(host.confirm().await && host.is_shown());
        assert_eq!(record(&consul).functions["f"], Default::default());
    });
}

#[test]
fn an_evicted_host_deletes_what_it_has_and_waits_on_its_mark() {
    simulate(0..40, |consul, seed| async move {
        let host = Host::started(&consul, seed, remember(seed));
        // Some marks land between the host's first read and its first write, when there is no session to end.
        consul.pass(0..300).await;
        let notices_at_once = !consul.has("mine/hosts/web1");
        mark_evicted(&consul, "web1");
        sleep(if notices_at_once { Duration::from_secs(2) } else { MINUTE }).await;
        assert_eq!(host.report().state(), Publication::Evicted);
        assert!(!has_lasting_keys(&consul) && consul.world().data.keys.len() == 1);
        assert!(consul.world().data.sessions.is_empty());

        let writes = consul.world().writes;
        consul.set_weather(Weather::Stormy);
        sleep(MINUTE).await;
        assert_eq!((consul.world().writes, host.report().state()), (writes, Publication::Evicted));
        consul.set_weather(Weather::Calm);
        lift_eviction(&consul, "web1");
        sleep(TTL / 3).await;
        assert!(host.is_shown());
    });
}

/// `evict` ends the session that it saw, which the host may have just left for a new one.
#[test]
fn an_eviction_in_the_middle_of_a_takeover_is_obeyed_at_once() {
    simulate(0..40, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        let holder = || consul.world().data.keys["mine/hosts/web1"].session.clone();
        let earlier = holder();
        host.identity.ttl *= 2;
        host.start();
        consul.pass(0..100).await;
        if holder() == earlier {
            mark_evicted(&consul, "web1");
            sleep(Duration::from_secs(2)).await;
            assert!(host.report().state() == Publication::Evicted && !consul.has(LIVE));
        }
    });
}
