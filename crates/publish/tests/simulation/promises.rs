//! What a reader may rely on.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::Stored;
use consul_mine_layout::{Column, HostId, HostRecord, Lasting, Manifest, Prefix, index};
use consul_mine_publish::{Bytes, Content, Desired};
use consul_mine_target::Grains;
use consul_mine_testkit::Keys;

use crate::host::LARGE;

/// A host's grains, values and markers, as an answer has them.
pub type Values = BTreeMap<Column, Bytes>;

/// The keys of one host.
#[derive(Default)]
pub struct HostKeys<'a> {
    pub live: BTreeMap<Column, &'a Stored>,
    pub lasting: BTreeMap<Lasting, &'a Stored>,
}

pub fn by_host(keys: &Keys) -> BTreeMap<HostId, HostKeys<'_>> {
    let (prefix, mut hosts) = (Prefix::default(), BTreeMap::<_, HostKeys>::new());
    for (key, stored) in keys {
        if let Some((lasting, id)) = prefix.parse_lasting_key(key) {
            hosts.entry(id).or_default().lasting.insert(lasting, stored);
        } else if stored.session.is_some() {
            let (column, id) = prefix.parse_key(key).unwrap();
            hosts.entry(id).or_default().live.insert(column, stored);
        }
    }
    hosts
}

/// A large value is a number and padding, which would only take long to encode and parse.
pub fn without_padding(value: &[u8]) -> &[u8] {
    if value.len() >= LARGE / 2 { &value[..20] } else { value }
}

fn is_value(column: &Column) -> bool {
    matches!(column, Column::Grains | Column::Data(_) | Column::Restricted(_))
}

fn facts(grains: &[u8]) -> Option<BTreeSet<Column>> {
    index::columns(&serde_json::from_slice(grains).ok()?, &[])
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl HostKeys<'_> {
    pub fn record(&self) -> Option<HostRecord> {
        HostRecord::parse(&self.live.get(&Column::Hosts)?.value).ok()
    }

    pub fn manifest(&self) -> Option<Manifest> {
        Manifest::parse(&self.lasting.get(&Lasting::Manifest)?.value).ok()
    }

    /// What default answers have.
    pub fn served(&self) -> Values {
        let values = self.live.iter().filter(|(column, _)| is_value(column));
        values.map(|(column, stored)| (column.clone(), stored.value.clone())).collect()
    }

    /// The copies that count.
    pub fn copied(&self) -> Values {
        let named = self.manifest().unwrap_or_default().copies;
        let copy =
            |column: Column| Some((column.clone(), self.lasting.get(&Lasting::Copy(column))?.value.clone()));
        named.iter().filter_map(|text| copy(Column::parse(text)?)).collect()
    }

    /// What `--include-down` has, unless the host is evicted.
    pub fn known(&self) -> Values {
        self.copied().into_iter().chain(self.served()).collect()
    }

    fn live_keys_agree(&self) -> Result<(), String> {
        // Keys that the token cannot delete stay with an earlier session until that has ended.
        let Some(stored) = self.live.get(&Column::Hosts) else {
            return require(
                self.live.keys().all(|column| *column == Column::Returned),
                "keys with no record",
            );
        };
        let record = HostRecord::parse(&stored.value).unwrap_or_default();
        for (column, _) in self.live.iter().filter(|(_, own)| own.session == stored.session) {
            if *column != Column::Hosts && !record.keys.contains(&column.to_string()) {
                return Err(format!("the record does not name {column}"));
            }
        }
        let grains = self.live.get(&Column::Grains).map(|stored| stored.value.clone());
        let has_data = self.live.keys().any(|column| matches!(column, Column::Data(_)));
        require(grains.is_some() || !has_data, "data with no grains")?;

        let indexed = self.live.keys().filter(|column| matches!(column, Column::Index(_))).cloned().collect();
        let is_right = match grains.or_else(|| self.copied().remove(&Column::Grains)) {
            _ if self.live.contains_key(&Column::Unindexed) => true,
            Some(grains) => facts(&grains) == Some(indexed),
            None => record.out.is_some(),
        };
        require(is_right, "the index does not agree with the grains")
    }

    fn lasting_keys_agree(&self) -> Result<(), String> {
        let Some(manifest) = self.manifest() else { return Ok(()) };
        let record = self.live.get(&Column::Hosts);
        let holder = record.and_then(|record| record.session.as_ref());
        require(
            holder.is_none_or(|holder| holder.0 == manifest.session),
            "the manifest has another session",
        )?;

        let copied = self.copied();
        if copied.len() != manifest.copies.len() {
            return require(manifest.partial, "the manifest names a copy that is missing");
        }
        let Some(grains) = copied.get(&Column::Grains) else { return Ok(()) };
        let is_hinted = |fact: &str| {
            manifest.hints.iter().any(|own| own == fact)
                && self.lasting.contains_key(&Lasting::Hint(fact.into()))
        };
        let is_covered =
            facts(grains).is_some_and(|facts| facts.iter().filter_map(index::hint).all(is_hinted));
        require(
            is_covered || self.lasting.contains_key(&Lasting::Unhinted),
            "the hints do not cover the grains",
        )
    }
}

/// Says how the keys contradict each other. After any write, they must not.
pub fn agree(keys: &Keys) -> Result<(), String> {
    by_host(keys).into_iter().try_for_each(|(id, host)| {
        host.live_keys_agree()
            .and_then(|()| host.lasting_keys_agree())
            .map_err(|fault| format!("{id}: {fault}"))
    })
}

/// Whether the host has exactly the live keys and the copies that it desires. Pending values are not compared.
pub fn shows(keys: &Keys, id: &HostId, grains: &Grains, desired: &Desired) -> bool {
    let host = by_host(keys).remove(id).unwrap_or_default();
    let (mut served, mut copied) = (host.served(), host.copied());
    let copies = host.lasting.keys().filter(|key| matches!(key, Lasting::Copy(_))).count();
    let has_strays = copies != copied.len();

    let mut all = Values::from([(Column::Grains, serde_json::to_vec(grains).unwrap().into())]);
    let mut live = all.clone();
    for (name, function) in &desired.functions {
        let column = function.content.column(name);
        let value = match &function.content {
            Content::Value(value) => value.clone(),
            Content::Restricted => Bytes::default(),
            Content::NoValue => continue,
            Content::Pending => {
                served.remove(&column);
                copied.remove(&column);
                continue;
            }
        };
        if !desired.unready_functions.contains(name) {
            live.insert(column.clone(), value.clone());
        }
        all.insert(column, value);
    }
    if desired.out.is_some() {
        live.clear();
    }
    let remember = |manifest: Manifest| {
        manifest.remember(host.lasting[&Lasting::Manifest].session.as_ref().map(|holder| holder.0.as_str()))
    };
    let is_held_rightly = host.manifest().map(remember) == Some(desired.remember);
    let record = host.record().filter(|record| record.partial.is_none() && is_held_rightly);
    record.is_some_and(|record| record.out == desired.out) && served == live && copied == all && !has_strays
}
