//! When a host keeps its session, and when it must not.

use consul_mine_publish::{Event, Heartbeat, Publication};
use consul_mine_testkit::Weather;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::sleep;

use crate::host::{Host, TTL, remember};
use crate::{MINUTE, RECORD, SECOND, simulate};

#[test]
fn a_server_that_is_starting_costs_no_session() {
    simulate(0..20, |consul, seed| async move {
        let host = Host::published(&consul, seed, remember(seed)).await;
        let keys = consul.world().data.keys.clone();
        consul.world().is_starting = true;
        sleep(TTL).await;
        consul.world().is_starting = false;
        sleep(MINUTE).await;
        assert!(consul.world().data.keys == keys);
        assert_eq!((host.report().sessions_lost, host.sessions.lock().unwrap().len()), (0, 1));
    });
}

#[test]
fn quick_reloads_never_forget_the_session_that_holds_the_keys() {
    simulate(0..10, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        for reload in 0..300 {
            host.identity.ttl = TTL - SECOND * (reload % 3);
            host.start();
            consul.pass(5..45).await;
            assert!(consul.has(RECORD));
        }
        assert!(host.sessions.lock().unwrap().len() > 8, "the reloads made too few sessions to tell");
        if seed < 5 {
            assert!(host.stop().await && !consul.has(RECORD));
            host.start();
        }
        assert!(host.send().await && host.is_shown());
        sleep(TTL).await;
        assert_eq!(host.sessions.lock().unwrap().len(), 8);
    });
}

#[test]
fn a_host_is_not_reported_as_published_once_its_session_must_have_expired() {
    simulate(0..20, |consul, seed| async move {
        let host = Host::published(&consul, seed, remember(seed)).await;
        consul.set_weather(if seed < 10 { Weather::CutOff } else { Weather::NoLeader });
        sleep(TTL).await;
        assert_eq!(host.report().state(), Publication::Published);
        sleep(TTL).await;
        assert_eq!(host.report().state(), Publication::Unpublished);
        consul.set_weather(Weather::Calm);
        sleep(TTL).await;
        assert!(host.report().state() == Publication::Published && host.is_shown());
    });
}

#[test]
fn renewals_need_a_main_loop_that_turns() {
    simulate(0..20, |consul, seed| async move {
        let (mut host, main_loop) = (Host::new(&consul, "web1", seed, remember(seed)), Heartbeat::default());
        host.main_loop = Some(main_loop.clone());
        host.start();
        // A loop that is merely slow.
        for _ in 0..10 {
            consul.pass(1000..TTL.as_millis() as u64).await;
            main_loop.beat();
            assert!(consul.has(RECORD));
        }
        sleep(TTL.mul_f64(2.5) + SECOND).await;
        for _ in 0..10 {
            assert!(!consul.has(RECORD) && host.report().state() == Publication::Unpublished);
            sleep(TTL).await;
        }
        for _ in 0..3 {
            main_loop.beat();
            sleep(SECOND).await;
        }
        assert!(host.is_shown());
    });
}

#[test]
fn the_publisher_beats_while_it_runs_even_in_an_outage() {
    simulate(0..1, |consul, seed| async move {
        let (mut publisher, own) =
            (Host::new(&consul, "web1", seed, remember(seed)).publisher(), Heartbeat::default());
        publisher.supervise(Heartbeat::default(), own.clone());
        consul.set_weather(Weather::CutOff);
        let running = spawn_local(async move { publisher.run().await });
        sleep(MINUTE).await;
        assert!(own.age() <= SECOND);
        running.abort();
        sleep(MINUTE).await;
        assert!(own.age() >= MINUTE);
    });
}

#[test]
fn a_restarted_agent_neither_renews_nor_withdraws_before_it_knows_what_to_publish() {
    simulate(0..5, |consul, seed| async move {
        let mut host = Host::published(&consul, seed, remember(seed)).await;
        host.kill();
        let keys = consul.world().data.keys.clone();
        host.orders.send_modify(|order| order.desired = None);
        host.start();
        sleep(TTL).await;
        assert!(consul.world().data.keys == keys);
        sleep(TTL).await;
        assert!(!consul.has(RECORD));
    });
}

#[test]
fn each_event_is_told_once() {
    simulate(0..5, |consul, seed| async move {
        let host = &mut Host::new(&consul, "web1", seed, remember(seed));
        let (mut publisher, (sender, mut events)) = (host.publisher(), mpsc::unbounded_channel());
        publisher.send_events_to(sender);
        spawn_local(async move { publisher.run().await });
        let mut news = async || {
            sleep(MINUTE).await;
            Vec::from_iter(std::iter::from_fn(|| events.try_recv().ok()))
        };
        assert_eq!(news().await, [Event::Published]);
        consul.set_weather(Weather::NoLeader);
        assert!(matches!(news().await[..], [Event::Failed(_)]));
        consul.set_weather(Weather::Calm);
        assert_eq!(news().await, [Event::Published]);
        consul.world().end_sessions(|_, _| true);
        assert_eq!(news().await, [Event::SessionLost, Event::Published]);
        consul.world().data.keys.remove("mine/data/f/web1");
        assert_eq!(news().await, [Event::Repairing]);
    });
}
