//! The reader against Salt's rules applied to every host's grains.

use std::collections::BTreeMap;
use std::sync::Arc;

use consul_mine_client::Read;
use consul_mine_layout::HostId;
use consul_mine_target::Target;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::generate::{host, target};
use super::memory::{Memory, Phase, Published};
use super::{ids, want_f};
use crate::{Error, KeepGrains, Query, States, Want};

fn query() -> impl Strategy<Value = Query> {
    let want = prop_oneof![
        4 => Just(want_f()),
        1 => Just(Want::default()),
        1 => Just(Want { records: true, ..Want::default() }),
        1 => Just(Want { grains: KeepGrains::All, ..want_f() }),
    ];
    let states = select(&[States::Up, States::IncludeDown][..]);
    (target(), want, states).prop_map(|(target, want, states)| Query { target, want, states, strict: false })
}

fn belongs(query: &Query, id: &HostId, host: &Published) -> bool {
    let is_there = match (host.phase, query.states) {
        (Phase::Up, _) => true,
        (Phase::Pending, states) => {
            query.want.functions.is_empty() || (host.remembers && states != States::Up)
        }
        (_, States::Up) => false,
        (Phase::Out, _) => true,
        (Phase::Down, _) => host.remembers,
    };
    is_there && query.target.matches(id.as_str(), &host.grains).unwrap()
}

fn expected<'a>(query: &Query, fleet: &'a BTreeMap<HostId, Published>) -> Vec<&'a str> {
    fleet.iter().filter(|(id, host)| belongs(query, id, host)).map(|(id, _)| id.as_str()).collect()
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_index_and_the_hints_never_change_an_answer(fleet in vec(host(), 12), queries in vec(query(), 8)) {
        let (memory, fleet) = (Memory::with(&fleet), BTreeMap::from_iter(fleet));
        for query in queries {
            let found = memory.answer(&query);
            prop_assert_eq!(ids(&found), expected(&query, &fleet), "{:?}", query);
        }
    }

    /// Hosts die, return, drain and change their grains between any two requests.
    #[test]
    fn changes_in_mid_query_add_no_wrong_host_and_lose_no_right_one(
        fleet in vec(host(), 12),
        script in vec(host(), 12),
        keeps_grains in any::<bool>(),
        queries in vec(query(), 4),
    ) {
        let first = BTreeMap::from_iter(fleet.clone());
        let mut script = script;
        for (id, host) in script.iter_mut().filter(|_| keeps_grains) {
            host.grains = first.get(id).map_or(host.grains.clone(), |first| first.grains.clone());
        }
        for query in queries {
            let memory = Memory::with(&fleet);
            memory.play(script.clone());
            let found = memory.answer(&query);
            let history = |id: &HostId| -> Vec<_> {
                script.iter().filter(|(own, _)| own == id).map(|(_, host)| host).chain(first.get(id)).collect()
            };
            prop_assert!(ids(&found).is_sorted_by(|left, right| left < right));
            for (id, host) in &found.hosts {
                let has_value = |then: &Published| host.value(0).is_none_or(|value| value.parse().as_object() == Some(&then.grains));
                prop_assert!(history(id).iter().any(|then| belongs(&query, id, then) && has_value(then)), "{} never belonged with this value", id);
            }
            for id in first.keys() {
                let is_promised = |then: &&Published| belongs(&query, id, then) && (then.remembers || then.phase == Phase::Up && query.states == States::Up);
                prop_assert!(ids(&found).contains(&id.as_str()) || !history(id).iter().all(is_promised), "{} always belonged: {:?}", id, query);
            }
        }
    }

    #[test]
    fn a_withheld_grain_gives_the_right_answer_or_none(
        fleet in vec(host(), 3),
        secret in select(&["x", "b", "y"][..]),
        queries in vec(query(), 8),
    ) {
        let fleet: Vec<_> = fleet.into_iter().map(|(id, host)| (id, Published { secret: Some(secret), ..host })).collect();
        let (memory, fleet) = (Memory::with(&fleet), BTreeMap::from_iter(fleet));
        for query in queries {
            match memory.answer(&query).checked() {
                Ok(found) => prop_assert_eq!(ids(&found), expected(&query, &fleet), "{:?}", query.target.terms().iter().map(|term| &term.text).collect::<Vec<_>>()),
                Err(error) => prop_assert!(matches!(error, Error::Unjudged(_)), "{}", error),
            }
        }
    }

    #[test]
    fn an_answer_changes_only_with_a_key_that_it_depends_on(fleet in vec(host(), 12), change in host(), target in target()) {
        for states in [States::Up, States::IncludeDown] {
            let query = Query { states, ..Query::new(Arc::<Target>::clone(&target), want_f()) };
            let memory = Memory::with(&fleet);
            let before = memory.answer(&query);
            let reads: Vec<Read> = before.dependencies[0].reads.keys().cloned().collect();
            for (read, count) in &before.dependencies[0].reads {
                prop_assert_eq!(memory.state_of(std::slice::from_ref(read)).len(), *count, "{:?}", read);
            }
            let keys = memory.state_of(&reads);
            memory.publish(&change.0, &change.1);
            let values = |found: &crate::Found| -> Vec<_> { found.hosts.iter().map(|(id, host)| (id.clone(), host.value(0).cloned())).collect() };
            prop_assert!(values(&memory.answer(&query)) == values(&before) || memory.state_of(&reads) != keys, "{:?}", reads);
        }
    }
}
