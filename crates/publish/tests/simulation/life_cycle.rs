//! Hosts that drain, stop, die, return and are evicted, beside two keepers and a reader.

use std::cell::Cell;
use std::time::Duration;

use consul_mine_testkit::{Consul, Weather};
use tokio::time::sleep;

use crate::copies::{lift_eviction, mark_evicted};
use crate::host::{Host, lasting, remember};
use crate::keepers::Keepers;
use crate::readers::Readers;
use crate::{MINUTE, promises, simulate};

const STEPS: usize = 24;
const FORGET_AFTER: Duration = Duration::from_secs(20);

fn is_evicted(host: &Host) -> bool {
    host.consul.has(&format!("mine/evicted/{}", host.identity.id))
}

async fn evict(host: &Host) {
    let consul = &host.consul;
    mark_evicted(consul, host.identity.id.as_str());
    consul.pass(0..60).await;
    let record = consul.world().data.keys.get(&format!("mine/hosts/{}", host.identity.id)).cloned();
    consul
        .world()
        .end_sessions(|id, _| record.as_ref().is_some_and(|record| record.session.as_ref() == Some(id)));
}

/// Does one thing to a host. `is_fickle` lets it change its mind about remembering.
async fn act(host: &mut Host, is_fickle: bool) {
    host.consul.pass(0..60).await;
    if is_evicted(host) && host.rng.bool() {
        return lift_eviction(&host.consul, host.identity.id.as_str());
    }
    if is_fickle && host.rng.u8(..5) == 0 {
        let choice = remember(host.rng.u64(..));
        return host.edit(|desired| desired.remember = choice);
    }
    match (host.is_running(), host.rng.u8(..12)) {
        (_, 0) => evict(host).await,
        (false, 1..=3) => host.reboot(),
        (false, 4..=7) => host.start(),
        (true, 1) => host.kill(),
        (true, 2) => _ = host.stop().await,
        (true, 3 | 4) => {
            // It dies in the middle of a change.
            host.change();
            host.consul.pass(0..100).await;
            host.die();
        }
        (true, 5..=7) => host.change_readiness(),
        _ => host.change(),
    }
}

/// Calm returns. Within minutes only the running hosts have keys, and then nobody writes.
async fn settles(consul: &Consul, hosts: &mut [Host]) {
    consul.set_weather(Weather::Calm);
    // With no live host, the keepers would see an outage.
    lift_eviction(consul, hosts[0].identity.id.as_str());
    hosts[0].start();
    sleep(MINUTE * 3).await;
    let keys = consul.world().data.keys.clone();
    let by_host = promises::by_host(&keys);
    for host in hosts.iter() {
        let left = by_host.get(&host.identity.id).map_or(0, |own| own.live.len() + own.lasting.len());
        if is_evicted(host) {
            assert_eq!(left, 1, "an evicted host has more than its mark");
        } else if host.is_running() {
            assert!(host.is_shown());
        } else {
            assert_eq!(left, 0, "a dead host was not forgotten");
        }
    }
    let writes = consul.world().writes;
    sleep(MINUTE).await;
    assert_eq!(consul.world().writes, writes, "an idle fleet wrote");
}

#[test]
fn remembered_hosts_are_in_every_answer_with_their_last_values() {
    let (raced, forgotten) = (&Cell::new(0), &Cell::new(0));
    simulate(0..40, |consul, seed| async move {
        let readers = Readers::start(&consul, &["web1", "web10"], FORGET_AFTER);
        let keepers = Keepers::start(&consul, FORGET_AFTER, 2000..10_000);
        let ids = (0..).zip(["web1", "web10", "fickle"]);
        let mut hosts =
            Vec::from_iter(ids.map(|(n, id)| Host::new(&consul, id, seed * 3 + n, lasting(seed))));
        hosts.iter_mut().for_each(Host::start);
        for _ in 0..STEPS {
            let (chosen, is_stormy) = (hosts[0].rng.usize(..3), hosts[0].rng.u8(..4) == 0);
            consul.set_weather(if is_stormy { Weather::Stormy } else { Weather::Calm });
            let queries = async {
                for _ in 0..3 {
                    raced.set(raced.get() + u32::from(readers.query().await));
                }
            };
            tokio::join!(act(&mut hosts[chosen], chosen == 2), queries);
            consul.pass(0..18_000).await;
        }
        settles(&consul, &mut hosts).await;
        forgotten.set(forgotten.get() + keepers.forgotten());
    });
    assert!(raced.get() > 0 && forgotten.get() > 0, "the stories were too tame");
}

/// The host reads its copies, a keeper erases them, and only then does the host write.
#[test]
fn a_host_that_returns_just_as_it_is_forgotten_is_whole() {
    let (too_late, in_time) = (&Cell::new(0), &Cell::new(0));
    simulate(0..60, |consul, seed| async move {
        let forget_after = Duration::from_secs(3);
        let _readers = Readers::start(&consul, &["web1"], forget_after);
        let mut host = Host::published(&consul, seed, lasting(seed)).await;
        host.die();
        let keepers = Keepers::start(&consul, forget_after, 0..200);
        consul.pass(3900..4300).await;
        host.start();
        sleep(Duration::from_secs(2)).await;
        assert!(host.is_shown());
        let outcome = if keepers.forgotten() > 0 { too_late } else { in_time };
        outcome.set(outcome.get() + 1);
    });
    assert!(too_late.get() > 0 && in_time.get() > 0, "the host and the keepers never raced");
}
