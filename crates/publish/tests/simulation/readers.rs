//! Promise 7: `--include-down` has each remembered host exactly once, with the last values that it published.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use consul_mine_layout::{Column, HostId, Lasting, Prefix};
use consul_mine_read::{Error, Found, Query, States, Want, read_from};
use consul_mine_target::{Kind, Target};
use consul_mine_testkit::{Consul, Keys};
use futures_util::FutureExt;
use serde_json::Value;
use tokio::task::unconstrained;
use tokio::time::Instant;

use crate::host::name;
use crate::promises::{self, HostKeys, without_padding};

/// By id, by the index and the hints, and by the lack of a fact. Each comes with the roles that it matches.
const TARGETS: [(&str, &[u64]); 4] =
    [("*", &[0, 1, 2]), ("G@role:0", &[0]), ("G@role:1 or G@role:2", &[1, 2]), ("not G@role:1", &[0, 2])];

/// What the keys say of one host, at one moment.
#[derive(Clone, Copy, Debug, Default)]
struct Truth {
    role: Option<u64>,
    /// The value of `f`, which counts the host's changes.
    version: Option<u64>,
    is_live: bool,
    is_evicted: bool,
    /// It is in the middle of a large change, where it may have died.
    is_partial: bool,
    manifest_index: Option<u64>,
}

type Moment = BTreeMap<HostId, Truth>;

/// What has to stay true of a host that always remembers.
#[derive(Default)]
struct Ledger {
    version: Option<u64>,
    away_since: Option<Instant>,
    /// The host was evicted while it had this manifest, which may therefore go at any time.
    doomed_manifest: Option<u64>,
}

/// Checks the promise after every write, and runs queries while the hosts change.
pub struct Readers {
    consul: Consul,
    steady: Vec<HostId>,
    moments: Rc<RefCell<Vec<Moment>>>,
}

impl Truth {
    fn of(host: &HostKeys) -> Self {
        let known = host.known();
        let json = |column| serde_json::from_slice::<Value>(without_padding(known.get(&column)?)).ok();
        Self {
            role: json(Column::Grains).and_then(|grains| grains["role"].as_u64()),
            version: json(Column::Data(name("f"))).and_then(|value| value.as_u64()),
            is_live: host.live.contains_key(&Column::Hosts),
            is_evicted: host.lasting.contains_key(&Lasting::Eviction),
            is_partial: host.record().is_some_and(|record| record.partial.is_some())
                || host.manifest().is_some_and(|manifest| manifest.partial),
            manifest_index: host.lasting.get(&Lasting::Manifest).map(|stored| stored.index),
        }
    }

    /// The value that the host has for a target which matches these roles.
    fn answer(&self, roles: &[u64]) -> Option<u64> {
        self.version.filter(|_| self.role.is_some_and(|role| roles.contains(&role)))
    }
}

impl Ledger {
    /// The value never goes back, and only goes when the host is evicted or has been away for too long.
    fn note(&mut self, now: Truth, forget_after: Duration) -> Result<(), String> {
        let is_overdue = self.away_since.is_some_and(|since| since.elapsed() > forget_after);
        let may_go = now.manifest_index.is_none() && (is_overdue || self.doomed_manifest.is_some());
        if now.version < self.version && !may_go {
            return Err(format!("the value {:?} became {now:?}", self.version));
        }
        self.version = now.version;
        self.away_since = if now.is_live { None } else { self.away_since.or(Some(Instant::now())) };
        if now.is_evicted || now.manifest_index != self.doomed_manifest {
            self.doomed_manifest = now.manifest_index.filter(|_| now.is_evicted);
        }
        Ok(())
    }
}

async fn ask(consul: &Consul, target: &str) -> Result<Found, Error> {
    let target = Target::parse(Kind::Compound, target, &Default::default()).unwrap();
    let query = Query::new(target, Want { functions: vec![name("f")], ..Want::default() });
    read_from(consul, &Prefix::default(), &Query { states: States::IncludeDown, ..query }, 4).await
}

/// Each host in the answer has a value that it had at one of the `moments`. Each of the `steady` hosts that had
/// a value at all of them is in it.
fn judge(found: &Found, roles: &[u64], moments: &[Moment], steady: &[HostId]) -> Result<(), String> {
    let truths = |id| moments.iter().map(move |moment| moment.get(id).copied().unwrap_or_default());
    let may_warn = moments.iter().flat_map(Moment::values).any(|truth| truth.is_partial);
    if !found.hosts.is_sorted_by(|left, right| left.0 < right.0) || !(may_warn || found.warnings.is_empty()) {
        return Err(format!("a host twice, or a warning: {found:?}"));
    }
    for (id, host) in &found.hosts {
        let value = host.value(0).and_then(|value| value.parse().as_u64());
        if !truths(id).any(|truth| truth.answer(roles) == value) || truths(id).all(|truth| truth.is_evicted) {
            return Err(format!("{id} has {value:?} for the roles {roles:?}, in {moments:?}"));
        }
    }
    let is_owed =
        |id| truths(id).all(|truth| truth.answer(roles).is_some() && !truth.is_evicted && !truth.is_partial);
    match steady.iter().find(|id| is_owed(id) && !found.hosts.iter().any(|(own, _)| own == *id)) {
        Some(id) => Err(format!("{id} is missing for the roles {roles:?}, in {moments:?}")),
        None => Ok(()),
    }
}

impl Readers {
    /// The `steady` hosts remember throughout.
    pub fn start(consul: &Consul, steady: &[&str], forget_after: Duration) -> Self {
        let steady: Vec<HostId> = steady.iter().map(|id| id.parse().unwrap()).collect();
        let mut ledgers: BTreeMap<_, _> = steady.iter().map(|id| (id.clone(), Ledger::default())).collect();
        let moments = Rc::new(RefCell::new(vec![Moment::new()]));
        let history = moments.clone();
        consul.world().abridge = Some(without_padding);
        consul.world().observers.push(Box::new(move |keys: &Keys| {
            let moment: Moment =
                promises::by_host(keys).into_iter().map(|(id, host)| (id, Truth::of(&host))).collect();
            for (id, ledger) in &mut ledgers {
                ledger.note(moment.get(id).copied().unwrap_or_default(), forget_after)?;
            }
            let (target, roles) = TARGETS[history.borrow().len() % TARGETS.len()];
            // A reader would wait for a partial host, and no time passes here.
            if !moment.values().any(|truth| truth.is_partial) {
                let frozen = Consul::holding(keys.clone());
                frozen.world().abridge = Some(without_padding);
                let found = unconstrained(ask(&frozen, target)).now_or_never().unwrap();
                let everyone = Vec::from_iter(moment.keys().cloned());
                judge(
                    &found.map_err(|error| error.to_string())?,
                    roles,
                    std::slice::from_ref(&moment),
                    &everyone,
                )?;
            }
            history.borrow_mut().push(moment);
            Ok(())
        }));
        Self { consul: consul.clone(), steady, moments }
    }

    /// Runs one query, which takes time. Returns whether the keys changed meanwhile.
    pub async fn query(&self) -> bool {
        let (target, roles) = TARGETS[self.consul.world().rng.usize(..TARGETS.len())];
        let first = self.moments.borrow().len() - 1;
        match ask(&self.consul, target).await {
            Ok(found) => judge(&found, roles, &self.moments.borrow()[first..], &self.steady).unwrap(),
            Err(Error::Consul(_)) => return false,
            Err(error) => panic!("{error}"),
        }
        self.moments.borrow().len() > first + 1
    }
}
