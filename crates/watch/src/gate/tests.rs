use consul_mine_layout::{Column, FunctionHealth, HostRecord, Out, OutState};
use consul_mine_read::{Found, Json, LiveRecord, Refill, Session, Want, Why};
use consul_mine_target::Target;

use super::*;
use crate::evidence::{Evidence, GrainFacts};

const GRACE: Duration = Duration::from_secs(30);
const DEFAULTS: Rules = Rules { settle: None, grace: GRACE, min_hosts: None };

/// A host in Consul. Its id is a letter, and its value is that letter, small or capital.
#[derive(Clone)]
struct Keys {
    state: char,
    is_capital: bool,
    session: u64,
    value_at: u64,
    record_at: u64,
}

/// What Consul has.
#[derive(Clone, Default)]
struct Fleet {
    hosts: BTreeMap<char, Keys>,
    evicted: BTreeSet<char>,
    /// The index at which each host that is back said so.
    returned: BTreeMap<char, u64>,
    index: u64,
}

fn id(letter: char) -> HostId {
    letter.to_string().parse().unwrap()
}

impl Fleet {
    /// | sign | the host |
    /// |---|---|
    /// | `+` | joins or returns, or has a new value |
    /// | `&` | returns after a wipe, and says so |
    /// | `=` | matches again by its grains, with the value that it had |
    /// | `-` | dies |
    /// | `!` | is evicted |
    /// | `/` | is drained |
    /// | `>` | takes another role |
    /// | `_` | deletes the function |
    /// | `?` | is unready |
    /// | `%` | has a value that the form leaves out |
    /// | `#` | has a function that fails, and its last value |
    /// | `*` | cannot be judged |
    /// | `~` | loses its value to someone else |
    fn change(&mut self, sign: char, host: char, index: u64) {
        let letter = host.to_ascii_lowercase();
        self.index = index;
        if "-!".contains(sign) {
            self.hosts.remove(&letter);
            self.evicted.extend((sign == '!').then_some(letter));
            return;
        }
        self.evicted.remove(&letter);
        self.returned.extend((sign == '&').then_some((letter, index)));
        let new = Keys { state: '+', is_capital: false, session: index, value_at: index, record_at: index };
        let keys = self.hosts.entry(letter).or_insert(new);
        if "+&%".contains(sign) {
            (keys.is_capital, keys.value_at) = (host.is_uppercase(), index);
        }
        let state = if "&=".contains(sign) { '+' } else { sign };
        if std::mem::replace(&mut keys.state, state) != state && sign != '~' {
            keys.record_at = index;
        }
    }

    fn found(&self) -> Found {
        let mut found = Found::default();
        for (letter, keys) in &self.hosts {
            let mut host = Host::default();
            (host.written_at, host.session) = (keys.value_at, Some(Session::new(&keys.session.to_string())));
            let value = if keys.is_capital { letter.to_ascii_uppercase() } else { *letter };
            let value = if keys.state == '%' { String::new() } else { value.into() };
            host.set_value(0, Json::from(&value.into()));
            match keys.state {
                '+' | '%' | '#' => found.hosts.push((id(*letter), host)),
                '*' => found.unjudged.push(odd_host(*letter)),
                _ => {}
            }
            if keys.state == '#' {
                found.failing.push(Failing {
                    id: id(*letter),
                    function: "f".parse().unwrap(),
                    is_pending: false,
                });
            }
        }
        found
    }

    fn facts(&self, letter: char) -> Facts {
        let Some(keys) = self.hosts.get(&letter) else {
            return Facts { is_evicted: self.evicted.contains(&letter), ..Facts::default() };
        };
        let mut record = HostRecord::default();
        if keys.state != '_' {
            record.functions.insert("f".parse().unwrap(), FunctionHealth::default());
            record.keys.push(Column::Data("f".parse().unwrap()).to_string());
        }
        let out =
            [('/', OutState::Drained), ('?', OutState::Unready)].into_iter().find(|own| own.0 == keys.state);
        record.out = out.map(|(_, state)| Out { state, since: 0, reason: None });
        let (session, changed_at) = (Session::new(&keys.session.to_string()), keys.record_at);
        Facts {
            is_evicted: false,
            record: Some(LiveRecord { session, changed_at, record: Some(record) }),
            grains: Some(GrainFacts { changed_at, match_target: keys.state != '>' }),
            returned_at: self.returned.get(&letter).copied(),
        }
    }
}

fn odd_host(letter: char) -> Unjudged {
    Unjudged { id: id(letter), why: Why::TwoDatacenters(["a".into(), "b".into()]) }
}

struct Letters;

impl View for Letters {
    fn shows(&self, _: &HostId, host: &Host) -> bool {
        host.values().any(|value| value.as_str() != r#""""#)
    }

    fn draft(&self, hosts: Vec<(HostId, Host)>) -> Draft {
        let values = hosts.iter().flat_map(|(_, host)| host.values());
        let text: String = values.map(|value| value.as_str().trim_matches('"')).collect();
        Draft { hosts: text.len(), text, warnings: Vec::new() }
    }
}

/// A gate and the Consul that it watches.
struct Story<'a> {
    gate: Gate<'a, Letters>,
    fleet: Fleet,
    saved: Fleet,
    /// That of Raft, which a restore does not take back.
    index: u64,
    is_refilling: bool,
    start: Instant,
    now: Instant,
    /// Each with the second in which it showed.
    answers: Vec<(u64, String)>,
    news: Vec<Event>,
}

fn query() -> Query {
    Query::new(Target::only("a"), Want { functions: vec!["f".parse().unwrap()], ..Want::default() })
}

impl<'a> Story<'a> {
    fn new(query: &'a Query, rules: Rules) -> Self {
        let (gate, now) = (Gate::new(query, rules, false, &Letters), Instant::now());
        let (fleet, saved, is_refilling, answers, news) = Default::default();
        Self { gate, fleet, saved, index: 1000, is_refilling, start: now, now, answers, news }
    }

    /// Makes the changes, each a word, and then has the gate read. After `then` come those that overtake the read.
    fn step(&mut self, words: &str) {
        if words == "outage" {
            return self.gate.take_error(Error::Late { address: String::new(), limit: GRACE }).unwrap();
        }
        let (before, after) = words.split_once("then").unwrap_or((words, ""));
        let index_before = self.fleet.index;
        before.split_whitespace().for_each(|word| self.change(word));
        let mut found = self.fleet.found();
        found.refill = self.is_refilling.then(refill);
        let indexes = [(String::new(), self.fleet.index)].into();
        let reading = Reading {
            found: found.into(),
            indexes,
            is_disrupted: self.fleet.index < index_before,
            polling: None,
        };
        after.split_whitespace().for_each(|word| self.change(word));

        let facts = |id: HostId| (id.clone(), self.fleet.facts(id.as_str().parse().unwrap()));
        let evidence = self.gate.suspects(&reading).into_iter().map(|(datacenter, ids)| {
            let (hosts, wiped_at) =
                (ids.into_iter().map(facts).collect(), self.fleet.returned.values().min());
            (datacenter, Evidence { hosts, wiped_at: wiped_at.copied(), lacks_records: false })
        });
        self.gate.take(reading, &evidence.collect(), self.now).unwrap();
        self.advance();
    }

    fn change(&mut self, word: &str) {
        match word {
            "refill" | "whole" => self.is_refilling = word == "refill",
            "save" => self.saved = self.fleet.clone(),
            "restore" => self.fleet = self.saved.clone(),
            "wipe" => (self.fleet, self.index) = (Fleet { index: 1, ..Fleet::default() }, 1),
            _ => {
                for host in word.chars().skip(1) {
                    self.index += 1;
                    self.fleet.change(word.chars().next().unwrap(), host, self.index);
                }
            }
        }
    }

    fn advance(&mut self) {
        for event in self.gate.advance(self.now) {
            match event {
                Event::Answer(text) => {
                    self.answers.push(((self.now - self.start).as_secs(), text.to_string()))
                }
                news => self.news.push(news),
            }
        }
    }

    fn wait_until(&mut self, end: Instant) {
        while let Some(deadline) = self.gate.deadline().filter(|deadline| *deadline <= end) {
            self.now = self.now.max(deadline);
            self.advance();
            assert!(self.gate.deadline().is_none_or(|next| next > self.now), "the watch would spin");
        }
        self.now = end;
    }

    fn play(mut self, steps: &[(u64, &str)]) -> Self {
        for (second, words) in steps {
            self.wait_until(self.start + Duration::from_secs(*second));
            self.step(words);
        }
        self.wait_until(self.now + 10 * GRACE);
        self
    }

    fn shown(&self) -> &str {
        self.answers.last().map_or("", |(_, text)| text)
    }
}

fn refill() -> Refill {
    Refill { returned: 1, is_wipe: true }
}

/// Plays `(second, changes)` in turn, and compares the answers that follow the first.
#[track_caller]
fn check_with(rules: Rules, steps: &[(u64, &str)], changes: &[(u64, &str)]) {
    let expected: Vec<_> = changes.iter().map(|(at, hosts)| (*at, hosts.to_string())).collect();
    assert_eq!(Story::new(&query(), rules).play(steps).answers[1..], expected);
}

#[track_caller]
fn check(steps: &[(u64, &str)], changes: &[(u64, &str)]) {
    check_with(DEFAULTS, steps, changes);
}

#[test]
fn a_deliberate_change_shows_at_once_but_a_loss_and_an_empty_answer_settle() {
    for (change, shown) in
        [("+A", "Ab"), ("/a", "b"), ("+c", "abc"), ("-a", "ab"), ("?a", "ab"), ("/ab", "ab")]
    {
        let query = query();
        let mut story = Story::new(&query, DEFAULTS);
        story.step("+ab");
        story.step(change);
        assert_eq!(story.shown(), shown, "{change}");
    }
}

#[test]
fn a_deliberate_change_empties_the_answer_unless_a_least_number_was_given() {
    for change in ["/a", "!a", ">a", "_a"] {
        check(&[(0, "+a"), (1, change)], &[(1, "")]);
        check_with(
            Rules { min_hosts: Some(1), ..DEFAULTS },
            &[(0, "+a"), (1, change), (2, "+b")],
            &[(2, "b")],
        );
    }
    check(&[(0, "+a %b"), (1, "/a")], &[(1, "")]);
}

#[test]
fn no_loss_empties_the_answer_unless_that_was_allowed() {
    for loss in ["-a", "?a", "~a", "%a"] {
        check(&[(0, "+a %b"), (1, loss), (200, ""), (210, "!a")], &[(210, "")]);
    }
    check(&[(0, "+abc"), (1, "-abc"), (100, "+d")], &[(100, "d")]);
    check_with(Rules { min_hosts: Some(0), ..DEFAULTS }, &[(0, "+ab"), (1, "?ab")], &[(31, "")]);
}

#[test]
fn the_first_answer_waits_for_a_host_and_for_the_end_of_a_refill() {
    let first = |rules, steps| Story::new(&query(), rules).play(steps).answers;
    assert_eq!(first(DEFAULTS, &[(0, ""), (1, "refill +a"), (2, "+b"), (7, "whole")]), [(7, "ab".into())]);
    let may_be_empty = Rules { min_hosts: Some(0), ..DEFAULTS };
    assert_eq!(first(may_be_empty, &[(0, "")]), [(0, String::new())]);
    assert_eq!(first(may_be_empty, &[(0, "outage"), (1, ""), (3, "+a")]), [(3, "a".into())]);
}

#[test]
fn half_may_be_lost_but_more_are_held_until_the_grace_is_over() {
    check(&[(0, "+abcd"), (1, "-cd")], &[(1, "ab")]);
    check(&[(0, "+abcd"), (1, "-bcd"), (40, "")], &[(31, "a")]);
}

#[test]
fn hosts_that_expire_one_by_one_are_held_from_the_third_on() {
    let steps = [(0, "+abcde"), (1, "-e"), (2, "-d"), (3, "-c"), (4, "-b"), (9, "+bcde")];
    check(&steps, &[(1, "abcd"), (2, "abc"), (9, "abcde")]);
}

#[test]
fn a_hold_takes_back_the_losses_that_have_not_settled() {
    check(&[(0, "+abcd"), (1, "-d"), (1, "-c"), (1, "-b")], &[(31, "a")]);
}

#[test]
fn a_rolling_drain_makes_no_cascade_of_one_expiry() {
    check(&[(0, "+abcde"), (1, "/e"), (2, "/d"), (3, "-c")], &[(1, "abcd"), (2, "abc"), (3, "ab")]);
}

#[test]
fn deliberate_changes_pass_during_a_hold_also_those_of_held_hosts() {
    check(&[(0, "+abcde"), (1, "-cde"), (2, "+A /b"), (3, "!e")], &[(2, "Acde"), (3, "Acd"), (31, "A")]);
}

#[test]
fn each_newcomer_displaces_one_held_host() {
    check(&[(0, "+ab >b"), (1, "-a"), (2, "=b")], &[(2, "b")]);
    check(&[(0, "+ab >b"), (1, "-a =b")], &[(1, "b")]);
    check(&[(0, "+abcde"), (1, "-bcd"), (2, "-a"), (3, "+f")], &[(3, "acdef"), (31, "ef")]);
    // A host that returns is no newcomer, and one whose key was deleted is still there.
    check(&[(0, "+abc"), (1, "-bc"), (2, "+b"), (3, "+c")], &[]);
    check(&[(0, "+ab"), (1, "~b"), (2, "+c"), (3, "+b")], &[(2, "abc")]);
}

#[test]
fn a_refill_holds_every_loss_and_puts_off_displacement() {
    check(&[(0, "+abcd"), (1, "refill -d"), (5, "+d"), (10, "whole")], &[]);
    let steps = [(0, "+abc"), (1, "refill -bc"), (2, "+z"), (7, "whole")];
    check(&steps, &[(2, "abcz"), (7, "acz"), (31, "az")]);
    check(&[(0, "+abc"), (1, "refill -bc"), (50, "whole")], &[(50, "a")]);
}

#[test]
fn a_wipe_shows_nothing_even_when_most_hosts_are_back_before_the_watch_is() {
    check(&[(0, "+abcd"), (1, "outage"), (60, "wipe +abc"), (62, "+d")], &[]);
}

#[test]
fn what_is_new_after_a_wipe_shows_in_spite_of_its_low_index() {
    check(&[(0, "+abc"), (1, "wipe"), (2, "+Az /b"), (3, "+c")], &[(2, "Az"), (3, "Acz")]);
    check(&[(0, "+abc"), (1, "wipe &Ac /b +z")], &[(1, "Acz")]);
}

#[test]
fn the_grace_starts_again_after_an_outage() {
    check(&[(0, "+abc"), (1, "-bc"), (2, "outage"), (50, "")], &[(80, "a")]);
}

#[test]
fn an_outage_that_lost_nobody_delays_no_later_expiry() {
    check(&[(0, "+abc"), (1, "outage"), (2, ""), (3, "-c")], &[(3, "ab")]);
}

#[test]
fn a_second_fault_late_in_a_hold_has_a_grace_of_its_own() {
    check(&[(0, "+abcdefgh"), (1, "-defgh"), (29, "-bc")], &[(31, "abc"), (59, "a")]);
    check(&[(0, "+abcdefg"), (1, "-defg"), (29, "-c")], &[(31, "ab")]);
}

#[test]
fn a_restore_shows_nothing_old_even_if_its_repair_outlasts_the_grace() {
    let before = "+abcdefg /e >f save +A /b >c -d +e =f !g +h";
    let repair = "+A /b >c -d +e =f !g";
    check(&[(0, before), (1, "restore"), (3, "+h"), (70, repair)], &[]);
    // Another host's write hides that the index went back, or the repair overtakes the read.
    check(&[(0, before), (1, "restore >z"), (3, "+h"), (70, repair)], &[]);
    check(&[(0, before), (1, &format!("restore then {repair} +h")), (2, "")], &[]);
}

#[test]
fn older_keys_that_nobody_repairs_count_in_the_end() {
    check(&[(0, "+a save +A"), (1, "restore")], &[(121, "a")]);
    let no_grace = Rules { grace: Duration::ZERO, ..DEFAULTS };
    check_with(no_grace, &[(0, "+a save +A"), (1, "restore")], &[(1, "a")]);
}

#[test]
fn a_host_that_cannot_be_judged_is_named_once_and_keeps_its_place() {
    let steps = [(0, "+abc *z"), (1, "*a"), (2, "+B"), (3, "-c"), (4, "+d"), (50, ">a =z")];
    check(&steps, &[(2, "aBc"), (3, "aB"), (4, "aBd"), (50, "Bdz")]);
    let named = ['z', 'a'].map(|letter| Event::Unjudged(vec![odd_host(letter)]));
    assert_eq!(Story::new(&query(), DEFAULTS).play(&steps).news, named);
    check(&[(0, "+ab"), (1, "*a"), (2, "-a")], &[(2, "b")]);
}

#[test]
fn a_strict_query_lets_only_departures_pass_and_waits_once_for_each_failure() {
    check(&[(0, "+abcd"), (1, "#a +e"), (2, "-b /c"), (3, "+a")], &[(2, "abd"), (3, "ade")]);
    check(&[(0, "+ab"), (1, "#a +c"), (15, "#b"), (40, "+d")], &[(31, "abc"), (40, "abcd")]);
}

#[test]
fn no_odd_host_holds_up_a_deliberate_change_and_no_wipe_or_loss_empties_the_answer() {
    for seed in 0..100 {
        let (mut rng, query) = (fastrand::Rng::with_seed(seed), query());
        let mut story = Story::new(&query, DEFAULTS);
        story.step("+abcd");
        // Whether each host is to show, and how, by what it or an operator last chose, while no loss has come since.
        let mut chosen: BTreeMap<char, Option<char>> = BTreeMap::new();
        for _ in 0..100 {
            let (before, sign) =
                (story.shown().to_owned(), char::from(*rng.choice(b"++++/>!--?~**w").unwrap()));
            let mut hosts: BTreeSet<_> = (0..rng.usize(1..6)).map(|_| rng.char('a'..='h')).collect();
            let state = |letter: &char| story.fleet.hosts.get(letter).map(|keys| keys.state);
            hosts.retain(|letter| "+/>!".contains(sign) || state(letter) == Some('+'));
            let is_capital = rng.bool();
            let written = |letter: &char| if is_capital { letter.to_ascii_uppercase() } else { *letter };
            if sign == 'w' {
                story.step("wipe");
                chosen.retain(|_, state| state.is_none());
            } else {
                story.step(&format!("{sign}{}", hosts.iter().map(written).collect::<String>()));
                for letter in &hosts {
                    match sign {
                        '+' | '/' | '>' | '!' => {
                            _ = chosen.insert(*letter, (sign == '+').then(|| written(letter)))
                        }
                        '*' => {}
                        _ => _ = chosen.remove(letter),
                    }
                }
            }
            story.wait_until(story.now + Duration::from_millis(rng.u64(300..4000)));

            let shown = story.shown();
            for (letter, state) in &chosen {
                let place = shown.chars().find(|own| own.eq_ignore_ascii_case(letter));
                assert_eq!(place, *state, "seed {seed}: {letter} after {sign}{hosts:?}");
            }
            assert!(sign != 'w' || shown == before, "seed {seed}: a wipe made {shown} of {before}");
            let may_empty = before.is_empty() || "/>!".contains(sign);
            assert!(may_empty || !shown.is_empty(), "seed {seed}: {sign} emptied {before}");
        }
        story.step("+y /abcdefgh");
        story.wait_until(story.now + GRACE);
        assert_eq!(story.shown(), "y", "seed {seed}: it never catches up");
    }
}
