use super::*;

const GRACE: Duration = Duration::from_secs(30);
const SECOND: Duration = Duration::from_secs(1);

fn id(letter: char) -> HostId {
    letter.to_lowercase().to_string().parse().unwrap()
}

/// Plays `(second, hosts)` in turn, a letter a host, and settles every second. Returns each new answer and its time.
///
/// A capital is the same host with another value. After a `-` come the hosts that are gone, after a `?` the unready
/// ones, and after a `~` those whose data is lost. `!` is an outage.
fn play(steps: &[(u32, &str)]) -> Vec<(u32, String)> {
    let (mut gate, start) = (Gate::new(GRACE), Instant::now());
    let mut answers: Vec<(u32, String)> = Vec::new();
    for second in 0..120 {
        let now = start + SECOND * second;
        for (_, step) in steps.iter().filter(|(at, _)| *at == second) {
            if *step == "!" {
                gate.note_outage();
                continue;
            }
            let (mut hosts, mut losses, mut kind) = (Hosts::new(), BTreeMap::new(), None);
            for letter in step.chars() {
                match (letter, kind) {
                    ('-', _) => kind = Some(Loss::Gone),
                    ('?', _) => kind = Some(Loss::Unready),
                    ('~', _) => kind = Some(Loss::Data),
                    (_, Some(loss)) => _ = losses.insert(id(letter), loss),
                    (_, None) => _ = hosts.insert(id(letter), letter),
                }
            }
            gate.offer(hosts, &losses, now);
        }
        if gate.deadline().is_some_and(|deadline| deadline <= now) {
            gate.end_hold();
        }
        gate.commit(now);
        let answer = gate.hosts().map(|hosts| hosts.into_values().collect::<String>());
        if let Some(answer) = answer.filter(|new| answers.last().is_none_or(|(_, last)| last != new)) {
            answers.push((second, answer));
        }
    }
    answers.split_off(1)
}

#[track_caller]
fn check(steps: &[(u32, &str)], changes: &[(u32, &str)]) {
    let expected: Vec<_> = changes.iter().map(|(at, hosts)| (*at, hosts.to_string())).collect();
    assert_eq!(play(steps), expected);
}

#[test]
fn every_host_may_leave_on_purpose() {
    check(&[(0, "abc"), (1, "def"), (2, "")], &[(1, "def"), (2, "")]);
}

#[test]
fn half_may_be_lost_but_more_are_held_until_the_grace_is_over() {
    check(&[(0, "abcd"), (1, "ab-cd")], &[(1, "ab")]);
    check(&[(0, "abcd"), (1, "a-bcd"), (40, "a-bcd")], &[(31, "a")]);
    check(&[(0, "abcd"), (1, "?abcd")], &[(31, "")]);
}

#[test]
fn hosts_that_expire_one_by_one_do_not_empty_the_answer() {
    let steps = [(0, "abcde"), (1, "abcd-e"), (2, "abc-de"), (3, "ab-cde"), (4, "a-bcde"), (9, "abcde")];
    check(&steps, &[(1, "abcd"), (2, "abc"), (9, "abcde")]);
}

#[test]
fn a_hold_takes_back_the_losses_that_have_not_settled() {
    check(&[(0, "abcd"), (1, "abc-d"), (1, "ab-cd"), (1, "a-bcd")], &[(31, "a")]);
}

#[test]
fn a_rolling_drain_makes_no_cascade_of_one_expiry() {
    let steps = [(0, "abcde"), (1, "abcd"), (2, "abc"), (3, "ab-c")];
    check(&steps, &[(1, "abcd"), (2, "abc"), (3, "ab")]);
}

#[test]
fn deliberate_changes_pass_during_a_hold_also_those_of_held_hosts() {
    let steps = [(0, "abcde"), (1, "ab-cde"), (2, "A-cde"), (3, "Af-cd")];
    check(&steps, &[(2, "Acde"), (3, "Acdf"), (31, "Af")]);
}

#[test]
fn a_wipe_shows_nothing_even_when_most_hosts_are_back_before_the_watch_is() {
    check(&[(0, "abcd"), (1, "!"), (60, "abc-d"), (62, "abcd")], &[]);
}

#[test]
fn the_grace_starts_again_after_an_outage() {
    check(&[(0, "abc"), (1, "a-bc"), (2, "!"), (50, "a-bc")], &[(80, "a")]);
}

#[test]
fn an_outage_that_lost_nobody_delays_no_later_expiry() {
    check(&[(0, "abc"), (1, "!"), (2, "abc"), (3, "ab-c")], &[(3, "ab")]);
}

#[test]
fn a_value_that_was_rolled_back_and_a_host_that_was_revived_are_held() {
    check(&[(0, "abc"), (1, "aBcd~bd"), (9, "abc")], &[]);
    check(&[(0, "abc"), (1, "aBcd~bd"), (35, "aBcd~bd")], &[(31, "aBcd")]);
}

#[test]
fn a_second_fault_late_in_a_hold_has_a_grace_of_its_own() {
    check(&[(0, "abcdefg"), (1, "abc-defg"), (29, "-abcdefg")], &[(31, "abc"), (59, "")]);
    check(&[(0, "abcdefg"), (1, "abc-defg"), (29, "ab-cdefg")], &[(31, "ab")]);
}

/// What Consul and the reader would report of a fleet.
#[derive(Default)]
struct Fleet {
    hosts: Hosts<u32>,
    losses: BTreeMap<HostId, Loss>,
}

#[test]
fn it_never_holds_a_deliberate_change_and_never_passes_a_wipe() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut gate, mut fleet, mut now) = (Gate::new(GRACE), Fleet::default(), Instant::now());
        // The state of each host that the operator or the host itself last chose, while no loss has come since.
        let mut chosen: Hosts<Option<u32>> = Hosts::new();
        // What has to stay of the last wipe's hosts, and until when.
        let (mut wiped, mut safe_until) = (Hosts::new(), now);
        let mut shown = Hosts::new();
        for value in 0..200 {
            now += Duration::from_millis(rng.u64(..4000));
            while gate.deadline().is_some_and(|deadline| deadline <= now) {
                gate.end_hold();
                gate.commit(now);
                shown = gate.hosts().unwrap();
            }
            let some: Vec<_> = (0..rng.usize(1..8)).map(|_| id(rng.char('a'..='h'))).collect();
            match rng.u8(..20) {
                0 => {
                    // A wipe is seen as an outage, unless it is quick. Then it shows in the number of hosts.
                    if rng.bool() || gate.deadline().is_some() || fleet.hosts != shown {
                        gate.note_outage();
                    }
                    fleet
                        .losses
                        .extend(std::mem::take(&mut fleet.hosts).into_keys().map(|id| (id, Loss::Gone)));
                    wiped =
                        shown.iter().filter(|(id, _)| fleet.losses.contains_key(*id)).map(clone).collect();
                    chosen.retain(|_, state| state.is_none());
                    safe_until = now + GRACE;
                }
                1..5 => {
                    for id in some.iter().filter(|id| fleet.hosts.remove(*id).is_some()) {
                        fleet
                            .losses
                            .insert(id.clone(), rng.choice([Loss::Gone, Loss::Unready, Loss::Data]).unwrap());
                        chosen.remove(id);
                    }
                }
                kind => {
                    for id in some {
                        let state = (kind > 9).then_some(value);
                        match state {
                            Some(value) => fleet.hosts.insert(id.clone(), value),
                            None => fleet.hosts.remove(&id),
                        };
                        fleet.losses.remove(&id);
                        wiped.remove(&id);
                        chosen.insert(id, state);
                    }
                }
            }
            gate.offer(fleet.hosts.clone(), &fleet.losses, now);
            gate.commit(now);
            shown = gate.hosts().unwrap();
            for (id, state) in &chosen {
                assert_eq!(shown.get(id), state.as_ref(), "seed {seed}: a deliberate change of {id} is held");
            }
            for (id, value) in wiped.iter().filter(|_| now < safe_until) {
                assert_eq!(shown.get(id), Some(value), "seed {seed}: the wipe of {id} has passed");
            }
        }
        for _ in 0..3 {
            gate.end_hold();
        }
        assert_eq!(gate.hosts(), Some(fleet.hosts), "seed {seed}: it never catches up");
    }
}

fn clone((id, value): (&HostId, &u32)) -> (HostId, u32) {
    (id.clone(), *value)
}
