//! What is known of a host's keys in Consul, and one round of making them right.

mod copies;
mod damage;
mod denied;
mod leave;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use consul_mine_client::{Error, Kv, SessionId, SessionSpec};
use consul_mine_layout::refill::Cause;
use consul_mine_layout::{Column, Remember};
use copies::CopiesSession;
use damage::{Damage, Recovery};
use denied::Denied;
pub use leave::{Eviction, Mark};
use tokio::time::Instant;

use crate::host_keys::{HostKeys, WriteError};
use crate::inherit::Inherited;
use crate::key::{self, Key, Observed};
use crate::lease::OwnSessions;
use crate::plan::{self, Situation, Write};
use crate::report::Reporter;
use crate::{Desired, Event};

/// How long a host that is back shows that, if it learns of a loss at once. The others have this long to follow.
const RETURN_SHOWN: Duration = Duration::from_secs(5);
const LONGEST_RETURN_SHOWN: Duration = Duration::from_secs(15);
/// With a longer TTL than this, a `returned` key gets a session of its own, with the shortest TTL there is.
const LONGEST_TTL_FOR_RETURN: Duration = Duration::from_secs(20);
const SHORTEST_TTL_MS: u64 = 10_000;
/// How long a write that nothing can stop may still be on its way, and how often its key is read meanwhile.
const LATE_WRITE_WITHIN: Duration = Duration::from_secs(30);
const LATE_WRITE_POLL: Duration = Duration::from_secs(1);

pub struct Rounds<K> {
    pub keys: HostKeys<K>,
    /// Whether the host waits on its record, and so learns of a loss at once.
    pub waits: bool,
    observed: Observed,
    trust: Trust,
    inherited: Inherited,
    denied: Denied,
    copies_session: CopiesSession,
    recovery: Option<Recovery>,
    /// The keys of large values whose first write got no answer, each with the time of that.
    unanswered: BTreeMap<Key, Instant>,
    /// Consul refuses a value as too large, so the host would stay partial for good.
    has_oversized_value: bool,
    /// The session that was last used for a plan, or found unfit for one.
    last_session: Option<SessionId>,
    /// Sessions of ours that have to end, since what they still hold cannot be taken over.
    superseded: Vec<SessionId>,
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
    SessionGone,
    /// The session is shared with a clone, or holds keys that only its end can remove.
    NeedsNewSession,
}

impl<K: Kv> Rounds<K> {
    pub fn new(keys: HostKeys<K>, reporter: Reporter) -> Self {
        Self {
            waits: keys.kv.is_local(),
            keys,
            observed: Observed::new(),
            // A write of the last process may be on its way. The fence against it also shows a clone to the
            // machine that it was made from.
            trust: Trust::WriteInDoubt,
            inherited: Inherited::default(),
            denied: Denied::default(),
            copies_session: CopiesSession::default(),
            recovery: None,
            unanswered: BTreeMap::new(),
            has_oversized_value: false,
            last_session: None,
            superseded: Vec::new(),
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

    /// When a round has work to do although nothing has changed.
    pub fn next_due(&self) -> Option<Instant> {
        let poll = (!self.unanswered.is_empty()).then(|| Instant::now() + LATE_WRITE_POLL);
        let marker =
            self.recovery.as_ref().and_then(|recovery| recovery.next_change(self.return_shown_for()));
        poll.into_iter().chain(marker).min()
    }

    fn return_shown_for(&self) -> Duration {
        // Hosts that do not wait learn of a loss up to half a TTL apart.
        let apart = if self.waits { Duration::ZERO } else { self.keys.identity.ttl.mul_f64(0.6) };
        apart.clamp(RETURN_SHOWN, LONGEST_RETURN_SHOWN)
    }

    /// The record's key, and the index that it was last seen to have.
    pub fn record(&self) -> (String, u64) {
        (self.keys.path(&Key::Record), self.observed.get(&Key::Record).map_or(0, |record| record.index))
    }

    /// Whether the record and the key that was written last are unchanged, which no restore leaves them.
    pub async fn last_write_stands(&self) -> Result<bool, Error> {
        let last = self.observed.iter().max_by_key(|(_, stored)| stored.index);
        let checked = self.observed.get_key_value(&Key::Record).into_iter().chain(last).collect();
        Ok(self.keys.unchanged(&checked).await?.len() == checked.len())
    }

    /// Runs rounds until Consul holds all of `desired` that the token may write, or something prevents that.
    pub async fn converge(&mut self, desired: &Desired, sessions: &OwnSessions) -> Result<Outcome, Error> {
        // A first check that fails is no outage, only a sign that someone has changed the keys.
        let mut may_retry = self.trust == Trust::Current;
        let outcome = loop {
            self.end_superseded().await?;
            match self.round(desired, sessions).await {
                Ok(Outcome::Published | Outcome::Duplicate) if !self.superseded.is_empty() => {}
                Ok(outcome) => break Ok(outcome),
                Err(WriteError::Denied(keys)) => self.denied.keys.extend(keys),
                Err(WriteError::Failed(error)) if error.is_session_gone() => {
                    self.recovery.iter_mut().for_each(|recovery| recovery.session = None);
                    break Err(error);
                }
                Err(WriteError::Failed(Error::RolledBack(_))) if may_retry => may_retry = false,
                Err(WriteError::Failed(error)) => {
                    self.has_oversized_value |= matches!(error, Error::TooLarge(_));
                    break Err(error);
                }
            }
        };
        self.denied.report(desired, &self.keys.identity, &self.reporter);
        outcome
    }

    async fn round(&mut self, desired: &Desired, sessions: &OwnSessions) -> Result<Outcome, WriteError> {
        if self.recovery.as_ref().is_some_and(|recovery| recovery.is_over(self.return_shown_for())) {
            self.recovery = None;
        }
        let (is_first, holder_before) = (self.last_session.is_none(), self.holder().cloned());
        let damage = self.refresh(desired, sessions).await?;
        if self.observed.contains_key(&Key::Eviction) {
            return Ok(Outcome::Evicted);
        }
        let holder = self.holder().cloned();
        if holder.as_ref().is_some_and(|holder| !sessions.contains(holder)) {
            self.give_way(&sessions.current);
            return Ok(Outcome::Duplicate);
        }
        self.inherited.update(desired, &self.observed, sessions, &self.keys.identity);
        // Asking is quicker than a write that fails, when a whole fleet has lost its sessions.
        if holder.is_none()
            && holder_before.as_ref() == Some(&sessions.current)
            && self.keys.kv.session(&sessions.current).await?.is_none()
        {
            self.trust = Trust::Current;
            return Ok(Outcome::SessionGone);
        }
        // With no record, nothing names the keys that an adopted session may hold.
        let holds_unknown_keys = is_first && sessions.is_adopted && key::record(&self.observed).is_none();
        if holds_unknown_keys || damage == Some(Damage::Clone) {
            self.last_session = Some(sessions.current.clone());
            return Ok(Outcome::NeedsNewSession);
        }
        self.last_session.get_or_insert_with(|| sessions.current.clone());
        let is_stuck = self.write_plan(desired, sessions).await?;
        // Told only now, since the keys of a lost session are missing too, and a write under it fails.
        if damage.is_some() && holder_before.as_ref() == Some(&sessions.current) {
            self.reporter.tell(Event::Repairing);
        }
        let earlier = self.last_session.replace(sessions.current.clone());
        self.superseded.extend(holder.iter().cloned().chain(earlier).filter(|old| *old != sessions.current));
        self.superseded.dedup();
        // An eviction between our read and our write did not know of this session, and so did not end it.
        if holder.as_ref() != Some(&sessions.current) && self.keys.is_evicted(&mut self.observed).await? {
            return Ok(Outcome::Evicted);
        }
        self.recovery.iter_mut().for_each(Recovery::note_published);
        (self.trust, self.has_oversized_value) = (Trust::Current, false);
        Ok(if is_stuck { Outcome::NeedsNewSession } else { Outcome::Published })
    }

    /// Returns whether the session holds keys that only its end can remove.
    async fn write_plan(&mut self, desired: &Desired, sessions: &OwnSessions) -> Result<bool, WriteError> {
        self.denied.forget_unused(desired, &self.observed);
        let mut spare = self.copies_session.candidates(copies::other_holder(&self.observed, sessions));
        let needs_copies_session = desired.remember == Remember::TwoDays && self.denied.allows_copies();
        let copies_session = match desired.remember {
            _ if needs_copies_session => {
                Some(self.copies_session.acquire(&self.keys, &self.observed, sessions).await?)
            }
            Remember::Never => Some(sessions.current.clone()),
            Remember::TwoDays | Remember::Always => None,
        };
        self.create_recovery_session(sessions).await?;
        if self.observed.contains_key(&Key::Live(Column::Returned)) {
            self.recovery.iter_mut().for_each(Recovery::note_marked);
        }
        let recovery = self.recovery.as_ref();
        let situation = Situation {
            identity: &self.keys.identity,
            session: &sessions.current,
            copies_session: copies_session.as_ref(),
            returned: recovery
                .and_then(|it| Some((it.marker()?, it.session.as_ref().unwrap_or(&sessions.current)))),
            desired,
            inherited: &self.inherited,
            observed: &self.observed,
            denied: &self.denied.keys,
            can_be_whole: !self.has_oversized_value,
            now: unix_time(),
        };
        let is_stuck = situation.is_stuck();
        self.write_all(plan::writes(&situation)).await?;

        spare.retain(|session| Some(session) != copies_session.as_ref());
        for session in spare {
            if copies::node_if_ours(&self.keys, &session).await?.is_some() {
                self.superseded.push(session);
            }
        }
        if !needs_copies_session {
            self.copies_session.forget();
        }
        Ok(is_stuck)
    }

    async fn create_recovery_session(&mut self, sessions: &OwnSessions) -> Result<(), Error> {
        if let Some(Recovery { session: session @ None, .. }) = &mut self.recovery
            && self.keys.identity.ttl > LONGEST_TTL_FOR_RETURN
        {
            let name = format!("consul-mine {}", self.keys.path(&Key::Live(Column::Returned)));
            let spec = SessionSpec { name, ttl_ms: SHORTEST_TTL_MS, node: sessions.node.clone() };
            *session = Some(self.keys.kv.create_session(&spec).await?);
        }
        Ok(())
    }

    /// Makes `observed` fit to plan from, and says what others have done to the keys.
    async fn refresh(
        &mut self,
        desired: &Desired,
        sessions: &OwnSessions,
    ) -> Result<Option<Damage>, WriteError> {
        self.unanswered.retain(|_, asked| asked.elapsed() < LATE_WRITE_WITHIN);
        if self.trust == Trust::Aging {
            self.denied.keys = self.keys.still_denied(&self.denied.keys).await?;
        } else if self.trust == Trust::Current && self.unanswered.is_empty() {
            return Ok(None);
        }
        let is_in_doubt = self.trust == Trust::WriteInDoubt;
        // What a write of our own may have done is no damage.
        let damage = self.read_back(desired, sessions).await?;
        let damage = damage.filter(|damage| !is_in_doubt || matches!(damage, Damage::Lost(_)));
        // If it was a clone that overwrote a value, the fence shows it that there are two of us.
        if (is_in_doubt || damage == Some(Damage::Overwritten))
            && let Some(fence) = plan::fence(&self.observed, &sessions.current)
        {
            self.trust = Trust::WriteInDoubt;
            self.keys.write(Write::Transaction(vec![fence]), &mut self.observed).await?;
            self.read_back(desired, sessions).await?;
        }
        Ok(damage)
    }

    async fn read_back(
        &mut self,
        desired: &Desired,
        sessions: &OwnSessions,
    ) -> Result<Option<Damage>, Error> {
        let mut expected = key::in_use(desired);
        expected.extend(self.unanswered.keys().cloned());
        let mut found = self.keys.read(expected, &self.observed).await?;
        // Only a write that was cut short leaves a copy that the manifest does not name.
        if self.trust >= Trust::Outdated && found.contains_key(&Key::Manifest) {
            self.keys.add_stray_copies(&mut found).await?;
        }
        let damage = damage::find(&self.observed, &found, sessions);
        if let Some(Damage::Lost(mut marker)) = damage {
            // A host that has no copies to lose knows a wipe by the index, which starts afresh.
            if (marker.cause, marker.remembered) == (Cause::Expired, false)
                && self.keys.index_of(&Key::Record).await? < self.observed[&Key::Record].index
            {
                marker.cause = Cause::Wiped;
            }
            self.recovery = Some(Recovery::after(marker, self.recovery.take()));
        }
        self.observed = found;
        Ok(damage)
    }

    /// Leaves the id to the session that holds it. What we still hold would be taken for that host's.
    fn give_way(&mut self, session: &SessionId) {
        if self.observed.values().any(|stored| stored.session.as_ref() == Some(session)) {
            self.superseded.push(session.clone());
        }
        (self.observed, self.trust, self.recovery) = (Observed::new(), Trust::Outdated, None);
    }

    async fn write_all(&mut self, writes: Vec<Write>) -> Result<(), WriteError> {
        for write in writes {
            // Set first, since this may be dropped at any await.
            self.trust = Trust::WriteInDoubt;
            let unchecked =
                write.unchecked_key(&self.observed).filter(|key| !self.unanswered.contains_key(key));
            self.unanswered.extend(unchecked.clone().map(|key| (key, Instant::now())));
            let outcome = self.keys.write(write, &mut self.observed).await;
            if !matches!(&outcome, Err(WriteError::Failed(error)) if error.leaves_doubt()) {
                self.trust = Trust::Outdated;
                self.unanswered.retain(|key, _| Some(key) != unchecked.as_ref());
            }
            outcome?;
        }
        Ok(())
    }

    async fn end_superseded(&mut self) -> Result<(), Error> {
        while let Some(session) = self.superseded.last() {
            self.keys.end_session(session).await?;
            self.superseded.pop();
            self.distrust(Trust::Outdated);
        }
        Ok(())
    }
}

fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
