//! What is known of a host's keys in Consul, and one round of making them right.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::{Error, SessionId};
use consul_mine_layout::Column;

use super::keys::{Keys, Setback};
use super::lease::Tenure;
use super::plan::{Observed, Planner};
use super::{Bytes, Content, Desired, Store, Stored};

pub struct Replica<S> {
    keys: Keys<S>,
    observed: Observed,
    trust: Trust,
    inherited: BTreeMap<Column, Bytes>,
    /// An earlier session of ours, whose keys have been taken over but for those that cannot be.
    superseded: Option<SessionId>,
    pub denied: BTreeSet<Column>,
    pub repairs: u64,
}

/// How far `observed` can be relied on, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// It is what Consul holds, unless someone else has interfered.
    Current,
    /// It was right, and a check is due.
    Aging,
    /// It has to be read again.
    Outdated,
    /// A write got no answer, and may yet land.
    WriteInDoubt,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Published,
    Duplicate,
    /// The session holds keys that must go, and that only its end can remove.
    NeedsNewSession,
}

impl<S: Store> Replica<S> {
    pub fn new(keys: Keys<S>) -> Self {
        let (observed, inherited, denied) = Default::default();
        Self { keys, observed, trust: Trust::Outdated, inherited, superseded: None, denied, repairs: 0 }
    }

    pub async fn converge(&mut self, desired: &Desired, tenure: &Tenure) -> Result<Outcome, Error> {
        // A first check that fails is no outage, only a sign that someone has changed the keys.
        let mut may_retry = self.trust == Trust::Current;
        loop {
            self.end_superseded().await?;
            match self.try_once(desired, tenure).await {
                Ok(_) if self.superseded.is_some() => {}
                Ok(outcome) => return Ok(outcome),
                Err(Setback::Denied(columns)) => self.denied.extend(columns),
                Err(Setback::Failed(error @ Error::RolledBack(_)))
                    if may_retry && !error.is_session_gone() =>
                {
                    may_retry = false;
                }
                Err(Setback::Failed(error)) => return Err(error),
            }
        }
    }

    async fn try_once(&mut self, desired: &Desired, tenure: &Tenure) -> Result<Outcome, Setback> {
        if self.trust != Trust::Current {
            self.audit(desired).await.map_err(Setback::Failed)?;
        }
        if self.trust == Trust::WriteInDoubt
            && let Some(fence) = self.planner(tenure).fence()
        {
            self.keys.write(fence, &tenure.session, &mut self.observed).await?;
            self.audit(desired).await.map_err(Setback::Failed)?;
        }
        let holder =
            [Column::Hosts, Column::Grains].iter().find_map(|key| self.observed.get(key)?.session.clone());
        if holder.as_ref().is_some_and(|holder| !tenure.owns(holder)) {
            // What we still hold under this id would be taken for the other host's.
            let holds_some =
                self.observed.values().any(|stored| stored.session.as_ref() == Some(&tenure.session));
            self.superseded = holds_some.then(|| tenure.session.clone());
            (self.observed, self.trust) = (Observed::new(), Trust::Outdated);
            return Ok(Outcome::Duplicate);
        }
        self.inherit(desired, tenure);
        let in_use = desired.columns();
        self.denied.retain(|column| in_use.contains(column) || self.observed.contains_key(column));
        let is_stuck = self.planner(tenure).stuck().next().is_some();
        for write in self.planner(tenure).plan(desired) {
            // Set first, since this may be dropped at any await.
            self.trust = Trust::WriteInDoubt;
            let outcome = self.keys.write(write, &tenure.session, &mut self.observed).await;
            if !matches!(&outcome, Err(Setback::Failed(error)) if error.leaves_doubt()) {
                self.trust = Trust::Outdated;
            }
            outcome?;
        }
        self.superseded = holder.filter(|holder| *holder != tenure.session);
        self.trust = Trust::Current;
        Ok(if is_stuck { Outcome::NeedsNewSession } else { Outcome::Published })
    }

    async fn end_superseded(&mut self) -> Result<(), Error> {
        if let Some(session) = &self.superseded {
            match self.keys.store.destroy_session(session).await {
                // On a node that the token has no rights to, it is left to expire.
                Ok(()) | Err(Error::Denied { .. }) => self.superseded = None,
                Err(error) => return Err(error),
            }
            self.distrust(Trust::Outdated);
        }
        Ok(())
    }

    async fn audit(&mut self, desired: &Desired) -> Result<(), Error> {
        if self.trust == Trust::Aging {
            self.denied = self.keys.still_denied(&self.denied).await?;
        }
        let expected = desired.columns().into_iter().chain(self.observed.keys().cloned()).collect();
        let found = self.keys.read(expected).await?;
        let before = std::mem::replace(&mut self.observed, found);
        let is_intact = |(column, old): (_, &Stored)| {
            self.observed.get(column).is_some_and(|new| new.value == old.value && new.session == old.session)
        };
        self.repairs += u64::from(self.trust == Trust::Aging && !before.iter().all(is_intact));
        Ok(())
    }

    /// Takes note of the published value of each pending function, the first time that it is seen.
    fn inherit(&mut self, desired: &Desired, tenure: &Tenure) {
        let pending = desired.functions.iter().filter(|(_, function)| function.content == Content::Pending);
        let values = pending.filter_map(|(name, _)| {
            let column = Column::Data(name.clone());
            let stored = self
                .observed
                .get(&column)
                .filter(|stored| stored.session.as_ref().is_some_and(|s| tenure.owns(s)));
            let value = self.inherited.get(&column).or(stored.map(|stored| &stored.value))?.clone();
            Some((column, value))
        });
        self.inherited = values.collect();
    }

    fn planner<'a>(&'a self, tenure: &'a Tenure) -> Planner<'a> {
        let Self { keys: Keys { identity, .. }, observed, denied, inherited, .. } = self;
        Planner { identity, session: &tenure.session, observed, denied, inherited }
    }

    pub fn distrust(&mut self, trust: Trust) {
        self.trust = self.trust.max(trust);
    }
}
