//! What is known of a host's keys in Consul, and one round of making them right.

mod denied;
mod leave;

use std::time::SystemTime;

use consul_mine_client::{Error, SessionId};
use denied::Denied;

use crate::inherit::Inherited;
use crate::key::{self, Key, Observed};
use crate::keys::{Keys, WriteError};
use crate::plan::{self, Situation, Write};
use crate::report::Reporter;
use crate::sessions::OwnSessions;
use crate::{Desired, Event, Store, Stored};

pub struct Rounds<S> {
    pub keys: Keys<S>,
    observed: Observed,
    trust: Trust,
    inherited: Inherited,
    denied: Denied,
    /// A session of ours that has to end, since what it still holds cannot be taken over.
    superseded: Option<SessionId>,
    reporter: Reporter,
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
    Evicted,
    /// The session holds keys that must go, and that only its end can remove.
    NeedsNewSession,
}

impl<S: Store> Rounds<S> {
    pub fn new(keys: Keys<S>, reporter: Reporter) -> Self {
        Self {
            keys,
            observed: Observed::new(),
            trust: Trust::Outdated,
            inherited: Inherited::default(),
            denied: Denied::default(),
            superseded: None,
            reporter,
        }
    }

    pub fn distrust(&mut self, trust: Trust) {
        self.trust = self.trust.max(trust);
    }

    /// The session that was last seen to hold the host's id.
    pub fn holder(&self) -> Option<&SessionId> {
        key::holder(&self.observed)
    }

    /// Runs rounds until Consul holds all of `desired` that the token may write, or something prevents that.
    pub async fn converge(&mut self, desired: &Desired, sessions: &OwnSessions) -> Result<Outcome, Error> {
        // A first check that fails is no outage, only a sign that someone has changed the keys.
        let mut may_retry = self.trust == Trust::Current;
        let outcome = loop {
            self.end_superseded().await?;
            match self.round(desired, sessions).await {
                Ok(_) if self.superseded.is_some() => {}
                Ok(outcome) => break Ok(outcome),
                Err(WriteError::Denied(keys)) => self.denied.keys.extend(keys),
                Err(WriteError::Failed(error @ Error::RolledBack(_)))
                    if may_retry && !error.is_session_gone() =>
                {
                    may_retry = false;
                }
                Err(WriteError::Failed(error)) => break Err(error),
            }
        };
        self.denied.report(desired, &self.keys.identity, &self.reporter);
        outcome
    }

    async fn round(&mut self, desired: &Desired, sessions: &OwnSessions) -> Result<Outcome, WriteError> {
        let last_known = (self.trust == Trust::Aging).then(|| self.observed.clone());
        self.refresh(desired, &sessions.current).await?;
        let is_damaged = last_known.is_some_and(|known| !is_intact(&known, &self.observed));
        if self.observed.contains_key(&Key::Eviction) {
            return Ok(Outcome::Evicted);
        }
        let holder = self.holder().cloned();
        if holder.as_ref().is_some_and(|holder| !sessions.contains(holder)) {
            self.give_way(&sessions.current);
            return Ok(Outcome::Duplicate);
        }
        self.inherited.update(desired, &self.observed, sessions, &self.keys.identity);
        self.denied.forget_unused(desired, &self.observed);

        let situation = Situation {
            identity: &self.keys.identity,
            session: &sessions.current,
            desired,
            inherited: &self.inherited,
            observed: &self.observed,
            denied: &self.denied.keys,
            now: unix_time(),
        };
        let is_stuck = situation.is_stuck();
        self.write_all(plan::writes(&situation)).await?;
        // Told only now, since the keys of a lost session are missing too, and a write under it fails.
        if is_damaged {
            self.reporter.tell(Event::Repairing);
        }
        // An eviction between our read and our write did not know of this session, and so did not end it.
        // A plain host that had no keys is spared the request, and finds its mark at the next read-back.
        let may_have_missed_eviction = match &holder {
            Some(holder) => *holder != sessions.current,
            None => desired.remember == consul_mine_layout::Remember::Always,
        };
        if may_have_missed_eviction && self.keys.is_evicted().await? {
            return Ok(Outcome::Evicted);
        }
        self.superseded = holder.filter(|holder| *holder != sessions.current);
        self.trust = Trust::Current;
        Ok(if is_stuck { Outcome::NeedsNewSession } else { Outcome::Published })
    }

    /// Makes `observed` fit to plan from.
    async fn refresh(&mut self, desired: &Desired, session: &SessionId) -> Result<(), WriteError> {
        if self.trust == Trust::Aging {
            self.denied.keys = self.keys.still_denied(&self.denied.keys).await?;
        }
        if self.trust != Trust::Current {
            self.read_back(desired).await?;
        }
        if self.trust == Trust::WriteInDoubt
            && let Some(fence) = plan::fence(&self.observed, session)
        {
            self.keys.write(Write::Transaction(vec![fence]), &mut self.observed).await?;
            self.read_back(desired).await?;
        }
        Ok(())
    }

    async fn read_back(&mut self, desired: &Desired) -> Result<(), Error> {
        let mut found = self.keys.read(key::in_use(desired), &self.observed).await?;
        // Only a write that was cut short leaves a copy that the manifest does not name.
        if self.trust >= Trust::Outdated && found.contains_key(&Key::Manifest) {
            self.keys.add_stray_copies(&mut found).await?;
        }
        self.observed = found;
        Ok(())
    }

    /// Leaves the id to the session that holds it. What we still hold would be taken for that host's.
    fn give_way(&mut self, session: &SessionId) {
        if self.observed.values().any(|stored| stored.session.as_ref() == Some(session)) {
            self.superseded = Some(session.clone());
        }
        (self.observed, self.trust) = (Observed::new(), Trust::Outdated);
    }

    async fn write_all(&mut self, writes: Vec<Write>) -> Result<(), WriteError> {
        for write in writes {
            // Set first, since this may be dropped at any await.
            self.trust = Trust::WriteInDoubt;
            let outcome = self.keys.write(write, &mut self.observed).await;
            if !matches!(&outcome, Err(WriteError::Failed(error)) if error.leaves_doubt()) {
                self.trust = Trust::Outdated;
            }
            outcome?;
        }
        Ok(())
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
}

/// Whether every key that was `known` is still as it was.
fn is_intact(known: &Observed, found: &Observed) -> bool {
    let is_same = |old: &Stored, new: &Stored| new.value == old.value && new.session == old.session;
    known.iter().all(|(key, old)| found.get(key).is_some_and(|new| is_same(old, new)))
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
