//! What makes a keeper wait, and that each wait ends.

use consul_mine_testkit::Weather;

use super::*;
use crate::Hold;

fn names(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|n| format!("web{n}")).collect()
}

/// Nine hosts of twelve have just died, under a keeper that forgets after ten seconds.
async fn after_a_scale_in() -> (Consul, Keeper) {
    let (consul, mut keeper) = (Consul::default(), keeper(Some(10), None));
    names(0..12).iter().for_each(|id| consul.start(id));
    run(&mut keeper, &consul, 0..5).await;
    names(0..9).iter().for_each(|id| consul.kill(id));
    assert_eq!(run(&mut keeper, &consul, 5..1000).await, []);
    assert_eq!((keeper.hold(), keeper.fleet().overdue(START).count()), (Some(Hold::Outage), 9));
    (consul, keeper)
}

fn forgotten(events: &[(u64, Event)]) -> usize {
    events.iter().filter(|(_, event)| matches!(event, Event::Forgot(_))).count()
}

#[tokio::test]
async fn a_hold_ends_when_the_hosts_come_back() {
    let (consul, mut keeper) = after_a_scale_in().await;
    names(0..8).iter().for_each(|id| consul.start(id));
    assert_eq!(run(&mut keeper, &consul, 1000..1030).await, [(1025, Event::Forgot(id("web8")))]);
}

#[tokio::test]
async fn a_hold_ends_when_the_fleet_grows_back_and_churn_starts_no_other() {
    let (consul, mut keeper) = after_a_scale_in().await;
    names(12..21).iter().for_each(|id| consul.start(id));
    let mut events = Vec::new();
    for (n, now) in (9..109).zip((1000..).step_by(4)) {
        consul.kill(&format!("web{n}"));
        consul.start_with(&format!("web{}", n + 12), consul_mine_layout::Remember::Always, 1);
        events.extend(rounds(&mut keeper, &consul, [at(now)].into_iter()).await);
        assert!(now < 1030 || keeper.hold().is_none(), "at {now}");
    }
    assert!(forgotten(&events) >= 9 + 96, "{}", forgotten(&events));
}

#[tokio::test]
async fn a_hold_ends_after_a_day_if_the_fleet_stays_small() {
    let (consul, mut keeper) = after_a_scale_in().await;
    let every_minute = |seconds: Range<u64>| seconds.step_by(60).map(at);
    assert_eq!(deeds(rounds(&mut keeper, &consul, every_minute(1000..DAY)).await), []);
    assert_eq!(forgotten(&rounds(&mut keeper, &consul, every_minute(DAY..DAY + 180)).await), 9);
}

#[tokio::test]
async fn a_keeper_that_starts_with_no_live_host_holds_until_one_is_back() {
    let (consul, mut keeper) = (fleet(&["a", "b", "c", "d"]), keeper(Some(10), None));
    ["a", "b", "c", "d"].iter().for_each(|id| consul.kill(id));
    assert_eq!(run(&mut keeper, &consul, 0..1000).await, []);
    assert_eq!(keeper.hold(), Some(Hold::Outage));
    consul.start("a");
    assert_eq!(forgotten(&run(&mut keeper, &consul, 1000..1050).await), 3);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_erased_until_consul_has_had_time_to_refill() {
    for is_restored in [false, true] {
        let (consul, mut keeper) = (fleet(&["a", "b"]), keeper(Some(10), None));
        consul.kill("a");
        run(&mut keeper, &consul, 0..10).await;
        if is_restored {
            consul.world().index -= 1;
        } else {
            consul.set_weather(Weather::NoLeader);
        }
        assert_eq!(keeper.round(&consul, at(10)).await.is_ok(), is_restored);
        consul.set_weather(Weather::Instant);
        assert_eq!(run(&mut keeper, &consul, 15..40).await, []);
        assert_eq!(keeper.hold(), Some(Hold::Refilling));
        assert_eq!(run(&mut keeper, &consul, 40..50).await[0].1, Event::Forgot(id("a")));
    }
}

#[tokio::test]
async fn a_clock_that_was_forty_days_behind_erases_nothing_early() {
    for restarts in [false, true] {
        let (consul, mut first) = (fleet(&["a", "b"]), keeper(Some(30 * DAY), None));
        consul.kill("a");
        let behind = (0..100).step_by(5).map(|steady| Now { unix: START + steady - 40 * DAY, steady });
        rounds(&mut first, &consul, behind).await;
        let mut keeper = if restarts { keeper(Some(30 * DAY), None) } else { first };
        assert_eq!(run(&mut keeper, &consul, 100..200).await, []);
        assert_eq!(keeper.fleet().overdue(START + 200).count(), 0);
        let events = deeds(rounds(&mut keeper, &consul, (200..30 * DAY + 500).step_by(100).map(at)).await);
        assert!(events[0].0 > 30 * DAY && events[0].1 == Event::Forgot(id("a")), "{events:?}");
    }
}

#[tokio::test]
async fn the_time_that_a_keeper_was_suspended_does_not_count() {
    let (consul, mut keeper) = (fleet(&["a", "b"]), keeper(Some(600), None));
    consul.kill("a");
    run(&mut keeper, &consul, 0..10).await;
    assert_eq!(run(&mut keeper, &consul, 9000..9700).await[0], (9600, Event::Forgot(id("a"))));
}
