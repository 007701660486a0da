use super::Event::*;
use super::*;

/// Plays `(milliseconds, hosts)` in turn, a letter a host. `!` is an outage. Returns what happened when.
fn play(min_hosts: usize, steps: &[(u64, &str)]) -> Vec<(u64, Event)> {
    let mut gate =
        Gate::new(Rules { min_hosts, settle: Duration::from_millis(250), grace: Duration::from_secs(30) });
    let start = Instant::now();
    let mut log = Vec::new();
    for millis in (0..100_000).step_by(50) {
        let now = start + Duration::from_millis(millis);
        for (_, hosts) in steps.iter().filter(|(at, _)| *at == millis) {
            if *hosts == "!" {
                gate.lose_sight();
                continue;
            }
            // A capital is the same host with an older value.
            let version = |letter: char| Version { written_at: letter.into(), digest: letter.into() };
            let host = |letter: char| (letter.to_lowercase().to_string().parse().unwrap(), version(letter));
            let draft = Draft { text: hosts.to_string(), hosts: hosts.chars().map(host).collect() };
            log.extend(gate.offer(draft, now).into_iter().map(|event| (millis, event)));
        }
        log.extend(std::iter::from_fn(|| gate.poll(now)).map(|event| (millis, event)));
    }
    log
}

fn show(hosts: &str) -> Event {
    Show(hosts.into())
}

#[test]
fn a_burst_is_one_update_and_a_flap_is_none() {
    let steps = [(0, "a"), (1000, "ab"), (1100, "abc"), (1200, "abc"), (5000, "ab"), (5100, "abc")];
    assert_eq!(play(1, &steps), [(0, show("a")), (1350, show("abc"))]);
}

#[test]
fn an_answer_that_never_settles_is_still_shown() {
    let flapping = (1..40).map(|step| (step * 100, ["ab", "ac"][step as usize % 2]));
    let steps: Vec<_> = [(0, "a")].into_iter().chain(flapping).collect();
    assert_eq!(play(1, &steps)[1], (2600, show("ab")));
}

#[test]
fn half_may_leave_but_more_are_held_until_the_grace_is_over() {
    assert_eq!(play(1, &[(0, "abcd"), (1000, "ab")])[1..], [(1250, show("ab"))]);
    let held = [(1000, Holding { missing: 3, of: 4 }), (31_000, GraceOver), (31_000, show("a"))];
    assert_eq!(play(1, &[(0, "abcd"), (1000, "a")])[1..], held);
}

#[test]
fn hosts_that_expire_one_by_one_do_not_drain_the_answer() {
    let log =
        play(1, &[(0, "abcde"), (1000, "abcd"), (2000, "abc"), (3000, "ab"), (4000, "a"), (9000, "abcde")]);
    assert_eq!(
        log[2..],
        [(2250, show("abc")), (3000, Holding { missing: 3, of: 5 }), (9000, AllBack), (9250, show("abcde"))]
    );
}

#[test]
fn a_wipe_shows_nothing_even_when_most_hosts_are_back_before_the_watch_is() {
    let log = play(1, &[(0, "abcd"), (1000, "!"), (60_000, "abc"), (62_000, "abcd")]);
    assert_eq!(log[1..], [(60_000, Holding { missing: 1, of: 4 }), (62_000, AllBack)]);
}

#[test]
fn the_grace_does_not_run_out_during_an_outage() {
    assert_eq!(
        play(1, &[(0, "abc"), (1000, "a"), (2000, "!")])[1..],
        [(1000, Holding { missing: 2, of: 3 })]
    );
}

#[test]
fn an_outage_that_lost_nobody_delays_no_later_leave() {
    assert_eq!(play(1, &[(0, "abc"), (1000, "!"), (2000, "abc"), (3000, "ab")])[1..], [(3250, show("ab"))]);
}

#[test]
fn too_few_hosts_are_never_shown() {
    let log = play(2, &[(0, "a"), (1000, "ab"), (2000, ""), (50_000, "b"), (60_000, "bc")]);
    let shown: Vec<_> = log.into_iter().filter(|(_, event)| matches!(event, Show(_))).collect();
    assert_eq!(shown, [(1000, show("ab")), (60_250, show("bc"))]);
}

#[test]
fn a_value_that_was_rolled_back_is_held_until_it_is_repaired() {
    let log = play(1, &[(0, "abc"), (1000, "aBc"), (9000, "abc")]);
    assert_eq!(log[1..], [(1000, Holding { missing: 1, of: 3 }), (9000, AllBack)]);
}

#[test]
fn a_watch_that_starts_in_an_outage_waits_for_the_refill() {
    let log = play(1, &[(0, "!"), (1000, "a"), (3000, "abc"), (9000, "ab")]);
    assert_eq!(log, [(8000, show("abc")), (9250, show("ab"))]);
}
