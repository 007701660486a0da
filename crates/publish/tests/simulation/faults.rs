//! One host against a bad network, lost data, changing rights and meddlers.

use std::collections::btree_map::Entry;
use std::time::Duration;

use consul_mine_layout::{Lasting, Remember};
use consul_mine_publish::Publication;
use consul_mine_testkit::{Consul, Data, Weather};
use tokio::time::sleep;

use crate::host::{Host, TTL, remember};
use crate::{MINUTE, promises, simulate};

const STEPS: usize = 12;

/// Calm returns: all is repaired within a minute, nothing more is written, and a dead host expires.
async fn recovers_rests_and_expires(consul: &Consul, host: &mut Host) {
    consul.set_weather(Weather::Calm);
    sleep(MINUTE).await;
    assert!(host.is_shown(), "not repaired within a minute");
    assert_eq!(promises::agree(&consul.world().data.keys), Ok(()));
    let writes = consul.world().writes;
    sleep(MINUTE).await;
    assert_eq!(consul.world().writes, writes, "an idle host wrote");
    assert!(host.is_shown());

    let keys = consul.world().data.keys.clone();
    let last = promises::by_host(&keys)[&host.identity.id].known();
    host.kill();
    sleep(TTL * 2).await;
    let keys = consul.world().data.keys.clone();
    if host.desired().remember != Remember::Never {
        let left = &promises::by_host(&keys)[&host.identity.id];
        assert!(
            left.live.is_empty() && left.lasting.contains_key(&Lasting::Manifest) && left.known() == last
        );
    } else {
        assert!(keys.is_empty(), "a dead host is still there");
    }
}

/// Faults that destroy nothing must cost nothing: no gap, and no acknowledged value.
async fn bad_network(consul: Consul, seed: u64) {
    if seed.is_multiple_of(10) {
        consul.world().denied = vec!["mine/index/".into()];
    }
    let mut host = Host::published(&consul, seed, remember(seed)).await;
    for _ in 0..STEPS {
        consul.set_weather([Weather::Stormy, Weather::Stormy, Weather::NoLeader][host.rng.usize(..3)]);
        let mut acknowledged = false;
        match host.rng.u8(..7) {
            0 => host.change(),
            1 => {
                // A write of the old process may still be on its way.
                host.change();
                consul.pass(0..100).await;
                host.kill();
                host.change();
                host.identity.ttl = [TTL, TTL, TTL - Duration::from_secs(1)][host.rng.usize(..3)];
                consul.set_weather(Weather::Calm);
                host.start();
                consul.pass(1000..2000).await;
            }
            2 => {
                host.change_readiness();
                acknowledged = host.confirm().await;
            }
            _ => acknowledged = host.send().await,
        }
        for _ in 0..host.rng.usize(..5) {
            assert!(!acknowledged || host.is_shown(), "an acknowledged value is not there");
            consul.pass(0..6000).await;
            assert!(consul.has("mine/hosts/web1"), "a live host was lost");
        }
    }
    recovers_rests_and_expires(&consul, &mut host).await;
}

/// Faults that destroy data. The keys agree after every write, and are repaired afterwards.
async fn lost_data(consul: Consul, seed: u64) {
    let mut host = Host::started(&consul, seed, remember(seed));
    let mut snapshot = Data::default();
    for _ in 0..STEPS {
        let weathers = [Weather::Calm, Weather::Stormy, Weather::Stormy, Weather::NoLeader, Weather::CutOff];
        consul.set_weather(weathers[host.rng.usize(..5)]);
        match host.rng.u8(..10) {
            0 => consul.world().restore(Data::default()),
            1 => consul.world().end_sessions(|_, _| true),
            2 => snapshot = consul.world().data.clone(),
            3 | 4 => consul.world().restore(snapshot.clone()),
            5 => host.start(),
            6 => assert!(!host.send().await || host.is_shown(), "an acknowledged value is not there"),
            7 => host.change_readiness(),
            _ => host.change(),
        }
        let longest = [100, 3000, 40_000][host.rng.usize(..3)];
        consul.pass(0..longest).await;
    }
    recovers_rests_and_expires(&consul, &mut host).await;
}

/// The token loses and regains its rights to the index and the hints, whose keys then look missing to it.
async fn changing_rights(consul: Consul, seed: u64) {
    let mut host = Host::started(&consul, seed, remember(seed));
    for _ in 0..STEPS {
        consul.world().denied = ["mine/index/", "mine/hints/"]
            .into_iter()
            .filter(|_| host.rng.bool())
            .map(String::from)
            .collect();
        assert!(host.send().await && host.is_shown());
        consul.pass(0..20_000).await;
    }
    recovers_rests_and_expires(&consul, &mut host).await;
}

/// Someone overwrites, releases and deletes keys.
async fn tampering(consul: Consul, seed: u64) {
    let mut host = Host::published(&consul, seed, remember(seed)).await;
    consul.world().observers.clear();
    consul.set_weather(Weather::Stormy);
    for _ in 0..STEPS {
        let index = consul.world().next_index();
        let key = host.rng.choice(consul.world().data.keys.keys()).cloned().unwrap_or_default();
        match (host.rng.u8(..4), consul.world().data.keys.entry(key)) {
            (0, Entry::Occupied(entry)) => drop(entry.remove()),
            (1, entry) => {
                entry.and_modify(|stored| (stored.value, stored.index) = (b"junk".as_slice().into(), index));
            }
            (2, entry) => drop(entry.and_modify(|stored| (stored.session, stored.index) = (None, index))),
            _ => host.change(),
        }
        consul.pass(0..20_000).await;
    }
    recovers_rests_and_expires(&consul, &mut host).await;
}

/// Two live hosts with one id. The first keeps it until it dies, and the second touches none of its keys.
async fn shared_id(consul: Consul, seed: u64) {
    let mut first = Host::published(&consul, seed, remember(seed)).await;
    let mut second = Host::started(&consul, !seed, remember(seed / 3));
    for _ in 0..STEPS / 3 {
        first.change_readiness();
        assert!(first.send().await);
        let keys = consul.world().data.keys.clone();
        assert!(second.stop().await);
        second.change();
        second.start();
        consul.pass(2000..10_000).await;
        assert!(first.is_shown() && consul.world().data.keys == keys);
        assert_eq!(second.report().state(), Publication::Duplicate);
    }
    first.kill();
    sleep(TTL * 2 + Duration::from_secs(2)).await;
    assert!(second.is_shown());
    recovers_rests_and_expires(&consul, &mut second).await;
}

#[test]
fn a_bad_network_costs_nothing() {
    simulate(0..450, bad_network);
}

#[test]
fn lost_data_is_repaired() {
    simulate(0..750, lost_data);
}

#[test]
fn a_change_of_rights_leaves_no_wrong_key() {
    simulate(0..200, changing_rights);
}

#[test]
fn tampering_is_repaired() {
    simulate(0..300, tampering);
}

#[test]
fn the_first_of_two_hosts_keeps_their_id() {
    simulate(0..100, shared_id);
}
