//! A Consul in memory, with hosts that publish as agents do.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use consul_mine_client::{Entry, Error, MAX_TXN_OPS, Read};
use consul_mine_layout::{
    Column, FORMAT, FunctionHealth, HostId, HostRecord, Lasting, Manifest, Out, OutState, Prefix, index,
};
use consul_mine_target::Grains;
use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::source::Source;
use crate::{Found, Query, reader};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Up,
    /// Up, with only a copy of each value, as after a reboot.
    Pending,
    Out,
    Down,
}

/// Each value of a host is all its grains, which shows whether a verdict and a value belong together.
#[derive(Clone, Debug, Default)]
pub struct Published {
    pub grains: Grains,
    pub phase: Phase,
    pub remembers: bool,
    pub is_unindexed: bool,
    pub is_unhinted: bool,
    /// Earlier grains, whose hints are left over.
    pub hinted_too: Grains,
    /// The name of the keys that the secret filter takes out.
    pub secret: Option<&'static str>,
    /// `None` for `f` alone.
    pub functions: Option<Vec<String>>,
    pub is_failing: bool,
}

struct Stored {
    encoded: String,
    session: Option<String>,
    index: u64,
}

/// The keys and the session of a host.
type Holdings = (Vec<String>, Option<String>);

#[derive(Default)]
pub struct Memory {
    keys: RefCell<BTreeMap<String, Stored>>,
    hosts: RefCell<BTreeMap<HostId, Holdings>>,
    index: Cell<u64>,
    /// One of these happens before each request that reads keys.
    pub script: RefCell<Vec<(HostId, Published)>>,
    /// The token may not read what starts with this.
    pub denied: RefCell<Option<String>>,
    pub reads: RefCell<Vec<Read>>,
    pub requests: Cell<usize>,
    pub entries_sent: Cell<usize>,
}

impl Published {
    /// Each key with its value, and with whether the session holds it.
    fn keys(&self, id: &HostId, session: &str) -> Vec<(String, Value, bool)> {
        let (prefix, mut grains, mut withheld) = (Prefix::default(), json!(self.grains), Vec::new());
        strip(&mut grains, self.secret, "", &mut withheld);
        let names = self.functions.clone().unwrap_or(vec!["f".into()]);
        let health = FunctionHealth { failing_since: self.is_failing.then_some(1), denied: false };
        let functions: BTreeMap<_, _> =
            names.iter().map(|name| (name.parse().unwrap(), health.clone())).collect();
        let mut values = vec![(Column::Grains, grains.clone())];
        values.extend(functions.keys().cloned().map(|name| (Column::Data(name), json!(self.grains))));
        let facts = index::columns_withholding(grains.as_object().unwrap(), &withheld).unwrap();

        let mut lasting = Vec::new();
        if self.remembers || self.phase == Phase::Out {
            let manifest = Manifest {
                session: session.into(),
                functions: functions.clone(),
                copies: values.iter().map(|(column, _)| column.to_string()).collect(),
                withheld_grains: withheld.clone(),
                ..Manifest::default()
            };
            lasting.push((Lasting::Manifest, json!(manifest)));
            lasting
                .extend(values.iter().map(|(column, value)| (Lasting::Copy(column.clone()), value.clone())));
        }
        if self.remembers && self.is_unhinted {
            lasting.push((Lasting::Unhinted, Value::Null));
        } else if self.remembers {
            for column in &facts | &index::columns(&self.hinted_too).unwrap() {
                let Column::Index(fact) = column else { continue };
                lasting.push((Lasting::Hint(fact), Value::Null));
            }
        }

        let mut live = match self.phase {
            Phase::Up => values,
            Phase::Pending => vec![(Column::Grains, grains)],
            Phase::Out | Phase::Down => Vec::new(),
        };
        if self.phase != Phase::Down {
            // An unindexed host may hold index keys that are wrong.
            let wrong = BTreeSet::from([Column::Unindexed, Column::Index("a/x".into())]);
            let facts = if self.is_unindexed { wrong } else { facts };
            live.extend(facts.into_iter().map(|column| (column, Value::Null)));
            let record = HostRecord {
                functions,
                keys: live.iter().map(|(column, _)| column.to_string()).collect(),
                out: (self.phase == Phase::Out).then_some(Out {
                    state: OutState::Drained,
                    since: 1,
                    reason: None,
                }),
                withheld_grains: withheld,
                ..HostRecord::default()
            };
            live.push((Column::Hosts, json!(record)));
        }
        let live = live.into_iter().map(|(column, value)| (prefix.key(&column, id), value, true));
        let lasting =
            lasting.into_iter().map(|(key, value)| (prefix.lasting_key(&key, id), value, !self.remembers));
        live.chain(lasting).collect()
    }
}

fn strip(value: &mut Value, secret: Option<&str>, above: &str, withheld: &mut Vec<String>) {
    match value {
        Value::Object(mapping) => {
            if let Some((name, _)) = secret.and_then(|name| mapping.remove_entry(name)) {
                withheld.push(format!("{above}{name}"));
            }
            mapping
                .iter_mut()
                .for_each(|(name, inner)| strip(inner, secret, &format!("{above}{name}:"), withheld));
        }
        Value::Array(members) => members.iter_mut().for_each(|member| strip(member, secret, above, withheld)),
        _ => {}
    }
}

impl Memory {
    pub fn with(fleet: &[(HostId, Published)]) -> Self {
        let memory = Self::default();
        fleet.iter().for_each(|(id, published)| memory.publish(id, published));
        memory
    }

    /// A key that keeps its value keeps its index.
    pub fn publish(&self, id: &HostId, published: &Published) {
        let index = self.index.get() + 1;
        self.index.set(index);
        let (mut keys, mut hosts) = (self.keys.borrow_mut(), self.hosts.borrow_mut());
        let (old, session) = hosts.remove(id).unwrap_or_default();
        let mut old: BTreeMap<_, _> = old.iter().filter_map(|key| keys.remove_entry(key)).collect();
        let session = session.unwrap_or(index.to_string());
        let mut names = Vec::new();
        for (key, value, is_held) in published.keys(id, &session) {
            let new = Stored {
                encoded: STANDARD.encode(value.to_string()),
                session: is_held.then(|| session.clone()),
                index,
            };
            let same =
                old.remove(&key).filter(|old| old.encoded == new.encoded && old.session == new.session);
            keys.insert(key.clone(), same.unwrap_or(new));
            names.push(key);
        }
        hosts.insert(id.clone(), (names, (published.phase != Phase::Down).then_some(session)));
    }

    /// Sets a key with no session.
    pub fn put(&self, key: &str, value: Value) {
        let stored =
            Stored { encoded: STANDARD.encode(value.to_string()), session: None, index: self.index.get() };
        self.keys.borrow_mut().insert(key.into(), stored);
    }

    pub fn try_answer(&self, query: &Query) -> Result<Found, crate::Error> {
        reader::read(self, &Prefix::default(), query, 4).now_or_never().unwrap()
    }

    pub fn answer(&self, query: &Query) -> Found {
        self.try_answer(query).unwrap()
    }

    /// Each key that these reads find, with its index.
    pub fn state_of(&self, reads: &[Read]) -> Vec<(String, u64)> {
        let mut state = Vec::new();
        for reads in reads.chunks(MAX_TXN_OPS) {
            let snapshot = self.snapshot(reads, |entry| state.push((entry.key.into(), entry.modify_index)));
            snapshot.now_or_never().unwrap().unwrap();
        }
        state
    }

    fn let_time_pass(&self) {
        self.requests.update(|count| count + 1);
        if let Some((id, published)) = self.script.borrow_mut().pop() {
            self.publish(&id, &published);
        }
    }

    fn may_read(&self, key: &str) -> bool {
        self.denied.borrow().as_ref().is_none_or(|denied| !key.starts_with(denied))
    }
}

impl Source for Memory {
    async fn snapshot(&self, reads: &[Read], mut found: impl FnMut(Entry)) -> Result<(), Error> {
        assert!(reads.len() <= MAX_TXN_OPS);
        if !reads.is_empty() {
            self.let_time_pass();
        }
        self.reads.borrow_mut().extend_from_slice(reads);
        for read in reads {
            let keys = self.keys.borrow();
            let stored = keys.range(read.text().to_owned()..).take_while(|(key, _)| read.finds(key));
            for (key, stored) in stored.filter(|(key, _)| self.may_read(key)) {
                self.entries_sent.update(|count| count + 1);
                found(Entry {
                    key: key.into(),
                    session: stored.session.as_deref(),
                    flags: FORMAT,
                    modify_index: stored.index,
                    encoded: Some(stored.encoded.as_bytes()),
                });
            }
        }
        Ok(())
    }

    async fn index(&self, folder: &str) -> Result<u64, Error> {
        self.check_readable(&[folder.into()]).await.map(|()| self.index.get())
    }

    async fn check_readable(&self, places: &[String]) -> Result<(), Error> {
        self.requests.update(|count| count + 1);
        match places.iter().find(|place| !self.may_read(place)) {
            Some(place) => Err(Error::Denied { what: place.clone(), text: String::new() }),
            None => Ok(()),
        }
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        self.let_time_pass();
        Ok(self
            .keys
            .borrow()
            .keys()
            .filter(|key| key.starts_with(start) && self.may_read(key))
            .cloned()
            .collect())
    }

    async fn children(&self, folder: &str) -> Result<Vec<String>, Error> {
        let child =
            |key: String| format!("{folder}{}", key[folder.len()..].split_inclusive('/').next().unwrap());
        Ok(self.keys(folder).await?.into_iter().map(child).collect())
    }
}
