use consul_mine_layout::{Column, FunctionHealth, HostRecord, Out};
use consul_mine_target::Target;

use super::super::evidence::GrainsEvidence;
use super::*;
use consul_mine_read::{Json, LiveRecord, Want};

const PERIOD: Duration = Duration::from_secs(40);
/// The index of the first read. The host's keys are older.
const READ: u64 = 100;

/// Follows the host `a`, for the functions `f` and `g`.
struct Follow {
    query: Query,
    history: History,
    now: Instant,
}

impl Follow {
    fn new(first: Option<Host>) -> Self {
        let functions = vec!["f".parse().unwrap(), "g".parse().unwrap()];
        let query = Query::new(Target::only("a"), Want { functions, ..Want::default() });
        let mut follow = Self { query, history: History::new(PERIOD), now: Instant::now() };
        assert_eq!(follow.next(READ, first, Evidence::default()), None);
        follow
    }

    /// The evidence is given only if it is asked for.
    fn next(&mut self, index: u64, host: Option<Host>, evidence: Evidence) -> Option<Loss> {
        let hosts: Vec<(HostId, Host)> = host.map(|host| ("a".parse().unwrap(), host)).into_iter().collect();
        let evidence = self.history.suspects(&hosts).into_iter().zip([evidence]).collect();
        self.history.advance(&self.query, &hosts, &evidence, index, self.now).into_values().next()
    }
}

fn host(values: &[u32], written_at: u64) -> Option<Host> {
    let mut host = Host::default();
    (host.written_at, host.session) = (written_at, Some(Session::new("first")));
    for (function, value) in values.iter().enumerate() {
        host.set_value(function, Json::from(&serde_json::json!(value)));
    }
    Some(host)
}

/// A record that names `f` and `g`, before `change`.
fn record(changed_at: u64, change: impl FnOnce(&mut HostRecord, &mut Session)) -> Evidence {
    let (mut record, mut session) = (HostRecord::default(), Session::new("first"));
    for name in ["f", "g"] {
        record.functions.insert(name.parse().unwrap(), FunctionHealth::default());
        record.keys.push(Column::Data(name.parse().unwrap()).to_string());
    }
    change(&mut record, &mut session);
    Evidence { record: Some(LiveRecord { session, changed_at, record: Some(record) }), ..Evidence::default() }
}

fn out(changed_at: u64, state: OutState) -> Evidence {
    record(changed_at, |record, _| record.out = Some(Out { state, since: 0, reason: None }))
}

fn grains(changed_at: u64, match_target: bool) -> Evidence {
    Evidence { grains: Some(GrainsEvidence { changed_at, match_target }), ..record(50, |_, _| {}) }
}

fn after(host_now: Option<Host>, evidence: Evidence) -> Option<Loss> {
    Follow::new(host(&[1, 2], 50)).next(200, host_now, evidence)
}

#[test]
fn a_host_leaves_on_purpose_only_if_it_said_so_after_it_was_seen() {
    assert_eq!(after(None, out(150, OutState::Drained)), None);
    assert_eq!(after(None, grains(150, false)), None);
    assert_eq!(after(None, Evidence { is_evicted: true, ..Evidence::default() }), None);
    assert_eq!(after(None, out(150, OutState::Unready)), Some(Loss::Unready));
    assert_eq!(after(None, Evidence::default()), Some(Loss::Gone));
    // A restored snapshot.
    assert_eq!(after(None, out(40, OutState::Drained)), Some(Loss::Data));
    assert_eq!(after(None, grains(40, false)), Some(Loss::Data));
    // Keys that someone else has deleted.
    assert_eq!(after(None, grains(150, true)), Some(Loss::Data));
}

#[test]
fn a_function_is_deleted_if_the_record_says_so() {
    let without_g = |change: fn(&mut HostRecord, &mut Session)| {
        let evidence = record(150, |record, session| {
            record.keys.pop();
            change(record, session);
        });
        after(host(&[1], 40), evidence)
    };
    assert_eq!(without_g(|record, _| _ = record.functions.pop_last()), None);
    assert_eq!(without_g(|_, _| {}), None);
    assert_eq!(without_g(|_, session| *session = Session::new("rebooted")), Some(Loss::Unready));
    assert_eq!(
        without_g(|record, _| _ = record.unready_functions.insert("g".parse().unwrap())),
        Some(Loss::Unready)
    );
    assert_eq!(after(host(&[1], 40), record(150, |_, _| {})), Some(Loss::Data));
}

#[test]
fn an_older_value_is_lost_data_until_it_is_mended_or_the_period_is_over() {
    let mut follow = Follow::new(host(&[1], 50));
    assert_eq!(follow.next(200, host(&[0], 40), Evidence::default()), Some(Loss::Data));
    assert_eq!(follow.next(210, host(&[1], 205), Evidence::default()), None);
    assert_eq!(follow.next(220, host(&[0], 40), Evidence::default()), Some(Loss::Data));
    follow.now += PERIOD;
    assert_eq!(follow.next(230, host(&[0], 40), Evidence::default()), None);
}

#[test]
fn a_host_that_joins_with_old_keys_alone_was_revived() {
    let joins = |host, evidence| Follow::new(None).next(200, host, evidence);
    assert_eq!(joins(host(&[1], 150), Evidence::default()), None);
    assert_eq!(joins(host(&[1], 50), grains(150, true)), None);
    assert_eq!(joins(host(&[1], 50), grains(50, true)), Some(Loss::Data));
}

#[test]
fn after_a_wipe_a_host_is_lost_until_it_is_whole_or_drained() {
    let mut follow = Follow::new(host(&[1, 2], 50));
    assert_eq!(follow.next(3, None, Evidence::default()), Some(Loss::Gone));
    assert_eq!(follow.next(6, host(&[1], 5), record(5, |_, _| {})), Some(Loss::Data));
    assert!(
        follow.history.has_gone_back(&follow.query, &[("a".parse().unwrap(), host(&[1, 2], 7).unwrap())])
    );
    assert_eq!(follow.next(8, host(&[1, 2], 7), Evidence::default()), None);
    assert_eq!(follow.next(3, None, Evidence::default()), Some(Loss::Gone));
    assert_eq!(follow.next(6, None, out(5, OutState::Drained)), None);
}

#[test]
fn a_host_that_comes_back_from_a_wipe_with_another_value_is_no_rollback() {
    let mut follow = Follow::new(host(&[1], 50));
    assert_eq!(follow.next(3, None, Evidence::default()), Some(Loss::Gone));
    assert_eq!(follow.next(6, host(&[2], 5), Evidence::default()), None);
}
