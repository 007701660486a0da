//! Hosts that publish to the Consul in memory as agents do.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use consul_mine_client::{Read, SessionId, Stored};
use consul_mine_layout::{
    Column, FORMAT, FunctionHealth, HostId, HostRecord, Lasting, Manifest, Out, OutState, Prefix, index,
};
use consul_mine_target::Grains;
use consul_mine_testkit::Consul;
use futures_util::FutureExt;
use serde_json::{Value, json};

use crate::{Found, Query, read_from};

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

/// The keys and the session of a host.
type Holdings = (Vec<String>, Option<String>);

#[derive(Clone, Default)]
pub struct Memory {
    pub consul: Consul,
    hosts: Rc<RefCell<BTreeMap<HostId, Holdings>>>,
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
        let facts = index::columns(grains.as_object().unwrap(), &withheld).unwrap();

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
            for column in &facts | &index::columns(&self.hinted_too, &[]).unwrap() {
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
        let (mut world, mut hosts) = (self.consul.world(), self.hosts.borrow_mut());
        let index = world.next_index();
        let keys = &mut world.data.keys;
        let (old, session) = hosts.remove(id).unwrap_or_default();
        let mut old: BTreeMap<_, _> = old.iter().filter_map(|key| keys.remove_entry(key)).collect();
        let session = session.unwrap_or(index.to_string());
        let mut names = Vec::new();
        for (key, value, is_held) in published.keys(id, &session) {
            let new = Stored {
                value: value.to_string().as_bytes().into(),
                flags: FORMAT,
                session: is_held.then(|| SessionId(session.clone())),
                index,
            };
            let same = old.remove(&key).filter(|old| old.value == new.value && old.session == new.session);
            keys.insert(key.clone(), same.unwrap_or(new));
            names.push(key);
        }
        hosts.insert(id.clone(), (names, (published.phase != Phase::Down).then_some(session)));
    }

    /// Publishes the last of these before each request, until none is left.
    pub fn play(&self, mut script: Vec<(HostId, Published)>) {
        let hosts = self.hosts.clone();
        self.consul.before_each_request(move |consul| {
            if let Some((id, published)) = script.pop() {
                Self { consul: consul.clone(), hosts: hosts.clone() }.publish(&id, &published);
            }
        });
    }

    /// Sets a key with no session.
    pub fn put(&self, key: &str, value: Value) {
        self.consul.world().put(key, value.to_string().as_bytes(), None);
    }

    pub fn try_answer(&self, query: &Query) -> Result<Found, crate::Error> {
        let mut world = self.consul.world();
        (world.requests, world.entries_read, world.reads) = (0, 0, Some(Vec::new()));
        drop(world);
        read_from(&self.consul, &Prefix::default(), query, 4).now_or_never().unwrap()
    }

    pub fn answer(&self, query: &Query) -> Found {
        self.try_answer(query).unwrap()
    }

    /// Those of the last answer.
    pub fn reads(&self) -> Vec<Read> {
        self.consul.world().reads.take().unwrap_or_default()
    }

    /// Each key that these reads find, with its index.
    pub fn state_of(&self, reads: &[Read]) -> Vec<(String, u64)> {
        let world = self.consul.world();
        reads
            .iter()
            .flat_map(|read| world.find(read))
            .map(|(key, stored)| (key.clone(), stored.index))
            .collect()
    }
}
