//! What a reader may rely on.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_agent::publish::{Content, Desired, Stored};
use consul_mine_layout::{Column, HostRecord, Prefix, index};
use consul_mine_target::Grains;

type Keys = BTreeMap<String, Stored>;

fn columns(keys: &Keys) -> BTreeMap<Column, &Stored> {
    let held = keys.iter().filter(|(_, stored)| stored.session.is_some());
    held.map(|(key, stored)| (Prefix::default().parse_key(key).unwrap().0, stored)).collect()
}

/// How the keys contradict each other. After any write, they must not.
pub fn disagreement(keys: &Keys) -> Option<String> {
    let held = columns(keys);
    let Some(record) = held.get(&Column::Hosts) else {
        return (!held.is_empty()).then(|| "keys with no record".into());
    };
    // Keys that the token cannot delete stay with the earlier session until that is ended.
    let own = held.iter().filter(|(_, stored)| stored.session == record.session);
    let named = HostRecord::parse(&record.value).unwrap_or_default().keys;
    if let Some(column) = own
        .map(|(column, _)| column)
        .find(|column| **column != Column::Hosts && !named.contains(&column.to_string()))
    {
        return Some(format!("the record does not name {column}"));
    }
    let grains = held.get(&Column::Grains).and_then(|stored| serde_json::from_slice(&stored.value).ok());
    if grains.is_none() && held.keys().any(|column| matches!(column, Column::Data(_))) {
        return Some("data with no grains".into());
    }
    let indexed: BTreeSet<_> =
        held.keys().filter(|column| matches!(column, Column::Index(_))).cloned().collect();
    let is_right = held.contains_key(&Column::Unindexed)
        || grains.and_then(|grains| index::columns(&grains)) == Some(indexed);
    (!is_right).then(|| "the index does not agree with the grains".into())
}

/// Whether readers see these grains and values, and no others.
pub fn shows(keys: &Keys, grains: &Grains, desired: &Desired) -> bool {
    let held = columns(keys);
    let data = held.iter().filter(|(column, _)| matches!(column, Column::Data(_) | Column::Restricted(_)));
    let seen: BTreeMap<_, _> = data.map(|(column, stored)| (column.clone(), &*stored.value)).collect();
    let wanted = desired.functions.iter().map(|(name, function)| match &function.content {
        Content::Value(value) => (function.content.column(name), &**value),
        other => (other.column(name), &[][..]),
    });
    seen == wanted.collect()
        && held
            .get(&Column::Grains)
            .is_some_and(|stored| *stored.value == serde_json::to_vec(grains).unwrap())
}
