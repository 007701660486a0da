//! The reader against Salt's rules applied to every host's grains, on a Consul in memory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use consul_mine_client::{Entry, MAX_TXN_OPS};
use consul_mine_layout::{FORMAT, HostId, index};
use consul_mine_target::{Grains, Kind};
use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::{Found, Query, Want, reader::read, source::Source};
use consul_mine_client::{Error, Read};
use consul_mine_layout::{Column, Prefix};
use consul_mine_target::Target;
use std::sync::Arc;

/// What a host has published: its grains, and whether it is unindexed. `None` once it has left.
type State = Option<(Grains, bool)>;

#[derive(Default)]
struct Memory {
    /// The value in base64, the session and the index.
    keys: RefCell<BTreeMap<String, (String, String, u64)>>,
    index: Cell<u64>,
    /// One of these happens before each request.
    script: RefCell<Vec<(HostId, State)>>,
    reads: RefCell<Vec<Read>>,
}

fn function() -> Column {
    Column::Data("f".parse().unwrap())
}

impl Memory {
    fn with(fleet: &[(HostId, State)]) -> Self {
        let memory = Self::default();
        fleet.iter().for_each(|(id, state)| memory.publish(id, state));
        memory
    }

    /// A host's value is its grains, which shows whether a verdict and a value belong together.
    fn publish(&self, id: &HostId, state: &State) {
        let (prefix, mut keys) = (Prefix::default(), self.keys.borrow_mut());
        self.index.set(self.index.get() + 1);
        let session = keys
            .get(&prefix.key(&Column::Grains, id))
            .map_or(self.index.get().to_string(), |old| old.1.clone());
        keys.retain(|_, (_, holder, _)| *holder != session);
        let Some((grains, unindexed)) = state else { return };
        let markers = if *unindexed {
            // Such a host may hold index keys that are wrong.
            vec![Column::Unindexed, Column::Index("a/x".into())]
        } else {
            index::columns(grains).unwrap().into_iter().collect()
        };
        let json = STANDARD.encode(json!(grains).to_string());
        let values = [Column::Grains, function()].map(|column| (column, json.clone()));
        for (column, value) in markers.into_iter().map(|column| (column, String::new())).chain(values) {
            keys.insert(prefix.key(&column, id), (value, session.clone(), self.index.get()));
        }
    }

    fn let_time_pass(&self) {
        if let Some((id, state)) = self.script.borrow_mut().pop() {
            self.publish(&id, &state);
        }
    }

    fn answer(&self, target: &Arc<Target>) -> Found {
        let want = Want { functions: vec!["f".parse().unwrap()], ..Want::default() };
        read(self, &Prefix::default(), &Query::new(target.clone(), want)).now_or_never().unwrap().unwrap()
    }
}

impl Source for Memory {
    async fn snapshot(&self, reads: &[Read], mut found: impl FnMut(Entry)) -> Result<(), Error> {
        assert!(reads.len() <= MAX_TXN_OPS);
        self.let_time_pass();
        self.reads.borrow_mut().extend_from_slice(reads);
        for read in reads {
            let (Read::Key(start) | Read::Tree(start)) = read;
            let is_read =
                |key: &String| key == start || (matches!(read, Read::Tree(_)) && key.starts_with(start));
            for (key, (value, session, index)) in
                self.keys.borrow().range(start.clone()..).take_while(|(key, _)| is_read(key))
            {
                found(Entry {
                    key: key.into(),
                    session: Some(session),
                    flags: FORMAT,
                    modify_index: *index,
                    encoded: Some(value),
                });
            }
        }
        Ok(())
    }

    async fn probe(&self, _: &str) -> Result<u64, Error> {
        Ok(self.index.get())
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        self.let_time_pass();
        Ok(self.keys.borrow().keys().filter(|key| key.starts_with(start)).cloned().collect())
    }
}

/// Few words, so that targets and grains meet often, and each of them awkward in its own way.
const WORDS: &[&str] = &[
    "x", "x", "y", "X", "xy", "0", "-1", "", ".", "..", "x:y", "x/y", "x|y", "[x]", "*", "É", "true", "none",
];
const NAMES: &[&str] = &["a", "a", "a", "b", "os", "ipv4", "x:y"];
const IDS: &[&str] = &["w", "w1", "w10", "w2", "d1", ".", "..", "w/é"];

fn grain() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        12 => select(WORDS).prop_map(Value::from),
        2 => select(vec![json!(0), json!(true), json!(null), json!(1.0)]),
        1 => Just(json!("x".repeat(200))),
    ];
    scalar.prop_recursive(4, 12, 3, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            2 => prop::collection::btree_map(select(WORDS), inner, 0..3).prop_map(|map| json!(map)),
        ]
    })
}

fn host() -> impl Strategy<Value = (HostId, State)> {
    let grains = prop::collection::btree_map(select(NAMES), grain(), 0..4);
    let grains =
        grains.prop_map(|map| map.into_iter().map(|(name, value)| (name.to_owned(), value)).collect());
    let state = prop::option::weighted(0.9, (grains, prop::bool::weighted(0.1)));
    (select(IDS).prop_map(|id| id.parse().unwrap()), state)
}

fn target() -> impl Strategy<Value = Arc<Target>> {
    let step = prop_oneof![3 => select(WORDS), 1 => select(&["x*", "?", ".*", "[xy]", "*y", "(x|y)$"][..])];
    let on_grain =
        (select(&["G@", "G@", "G@", "P@", "G|@"][..]), select(NAMES), prop::collection::vec(step, 1..4));
    let on_grain = on_grain.prop_map(|(kind, name, steps)| {
        let delimiter = if kind == "G|@" { "|" } else { ":" };
        format!("{kind}{name}{delimiter}{}", steps.join(delimiter))
    });
    let on_id =
        select(&["*", "w*", "w1*", "w1", "L@w,d1,..", "E@w.$", ".*", "w?,d*"][..]).prop_map(String::from);
    let compound = prop_oneof![4 => on_grain, 1 => on_id].prop_recursive(3, 6, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|one| format!("not ( {one} )")),
            (inner.clone(), select(&["and", "or"][..]), inner)
                .prop_map(|(left, word, right)| format!("( {left} {word} {right} )")),
        ]
    });
    compound.prop_filter_map("a broken regular expression", |text| {
        Target::parse(Kind::Compound, &text, &BTreeMap::new()).ok().map(Arc::new)
    })
}

fn matches(target: &Target, id: &HostId, state: &State) -> bool {
    state.as_ref().is_some_and(|(grains, _)| target.matches(id.as_str(), grains).unwrap())
}

proptest! {
    #![proptest_config(Config { cases: 800, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_index_never_changes_an_answer(fleet in prop::collection::vec(host(), 12), targets in prop::collection::vec(target(), 8)) {
        let (memory, fleet) = (Memory::with(&fleet), BTreeMap::from_iter(fleet));
        for target in targets {
            let expected: Vec<_> = fleet.iter().filter(|(id, state)| matches(&target, id, state)).map(|(id, _)| id.clone()).collect();
            prop_assert_eq!(memory.answer(&target).hosts.into_iter().map(|(id, _)| id).collect::<Vec<_>>(), expected, "{:?}", target);
        }
    }

    #[test]
    fn changes_in_mid_query_add_no_wrong_host_and_lose_no_right_one(
        fleet in prop::collection::vec(host(), 12),
        script in prop::collection::vec(host(), 4),
        target in target(),
    ) {
        let memory = Memory::with(&fleet);
        memory.script.replace(script.clone());
        let found = memory.answer(&target);
        for (id, host) in &found.hosts {
            let grains = serde_json::from_value(host.value(0).unwrap().parse()).unwrap();
            prop_assert!(target.matches(id.as_str(), &grains).unwrap(), "{} never matched with this value", id);
        }
        for (id, state) in BTreeMap::from_iter(fleet) {
            let mut states = script.iter().filter(|(own, _)| *own == id).map(|(_, state)| state).chain([&state]);
            prop_assert!(found.hosts.iter().any(|(own, _)| *own == id) || !states.all(|state| matches(&target, &id, state)), "{} always matched", id);
        }
    }
}

#[test]
fn a_large_fleet_is_read_by_prefix_and_without_its_grains() {
    let host = |n: usize| {
        let grains = json!({"role": n % 3, "cloud": {"zone": n % 2, "aws:name": "x"}});
        (format!("h{n}").parse().unwrap(), Some((serde_json::from_value(grains).unwrap(), false)))
    };
    let memory = Memory::with(&(0..1500).map(host).collect::<Vec<_>>());
    for (text, count) in [
        ("G@role:1", 500),
        ("G@cloud:zone:1 and not G@role:0", 500),
        ("not G@role:1", 1000),
        ("G@role:0 or L@h1", 501),
    ] {
        let found = memory.answer(&Target::parse(Kind::Compound, text, &BTreeMap::new()).unwrap().into());
        assert_eq!(found.hosts.len(), count, "{text}");
        let reads = memory.reads.take();
        assert!(
            reads.len() <= 3 * MAX_TXN_OPS && !format!("{reads:?}").contains("grains/"),
            "{text}: {reads:?}"
        );
    }
}

#[test]
fn hosts_that_are_scattered_over_a_fleet_are_read_by_name() {
    let host = |n: usize| {
        (
            format!("h{n}").parse().unwrap(),
            Some((serde_json::from_value(json!({"rack": n % 9})).unwrap(), false)),
        )
    };
    let memory = Memory::with(&(0..2700).map(host).collect::<Vec<_>>());
    assert_eq!(
        memory.answer(&Target::parse(Kind::Grain, "rack:1", &BTreeMap::new()).unwrap().into()).hosts.len(),
        300
    );
    assert_eq!(memory.reads.take().iter().filter(|read| matches!(read, Read::Key(_))).count(), 300);
}
