//! Hosts and targets at random.

use std::collections::BTreeMap;
use std::sync::Arc;

use consul_mine_layout::HostId;
use consul_mine_target::{Grains, Kind, Target};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::memory::{Phase, Published};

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

fn grains() -> impl Strategy<Value = Grains> {
    let grains = prop::collection::btree_map(select(NAMES), grain(), 0..4);
    grains.prop_map(|map| map.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

pub fn host() -> impl Strategy<Value = (HostId, Published)> {
    use Phase::{Down, Out, Pending, Up};
    let phase = select(&[Up, Up, Up, Pending, Out, Down, Down][..]);
    let flags = [0.1, 0.8, 0.1].map(prop::bool::weighted);
    let published = (grains(), phase, flags, grains()).prop_map(|(grains, phase, flags, hinted_too)| {
        let [is_unindexed, remembers, is_unhinted] = flags;
        Published { grains, phase, is_unindexed, remembers, is_unhinted, hinted_too, ..Published::default() }
    });
    (select(IDS).prop_map(|id| id.parse().unwrap()), published)
}

pub fn target() -> impl Strategy<Value = Arc<Target>> {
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
