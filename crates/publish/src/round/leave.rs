//! What a host does with its lasting keys when it stops, and when it is evicted.

use std::collections::BTreeSet;

use consul_mine_client::{Error, Kv, Stored};

use super::{Rounds, Trust, copies, unix_time};
use crate::host_keys::WriteError;
use crate::key::Key;
use crate::lease::OwnSessions;
use crate::plan;

/// A write of ours that was still on its way can fail the first try.
const STOP_TRIES: usize = 2;

/// What an evicted host has seen, by which it tells a mark that was lifted from one that Consul lost.
#[derive(Default)]
pub struct Eviction {
    /// `None` once Consul has lost it.
    mark: Option<Stored>,
    /// The record and the manifest, once they were seen to be gone.
    gone: BTreeSet<Key>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Present,
    Lifted,
    /// A restore or a wipe took it, and the token may not write it again.
    Lost,
}

impl<K: Kv> Rounds<K> {
    /// Notes the time in the manifest, if the host has one that outlives its session.
    pub async fn record_stop(&mut self, sessions: &OwnSessions) -> Result<(), WriteError> {
        self.distrust(Trust::Outdated);
        self.recovery = None;
        let mut outcome = Ok(());
        for _ in 0..STOP_TRIES {
            self.observed = self.keys.fetch(&BTreeSet::from([Key::Record, Key::Manifest])).await?;
            let Some(write) = plan::stop(&self.observed, sessions, unix_time()) else { return Ok(()) };
            self.trust = Trust::WriteInDoubt;
            outcome = self.keys.write(write, &mut self.observed).await;
            if !matches!(outcome, Err(WriteError::Failed(Error::RolledBack(_)))) {
                break;
            }
        }
        outcome
    }

    /// Whether a second session was last seen to hold the manifest.
    pub fn has_session_for_copies(&self, sessions: &OwnSessions) -> bool {
        copies::other_holder(&self.observed, sessions).is_some()
    }

    /// The eviction that the last round found.
    pub fn eviction(&mut self) -> Eviction {
        self.recovery = None;
        Eviction { mark: self.observed.get(&Key::Eviction).cloned(), gone: BTreeSet::new() }
    }

    /// Forgets the keys that the host had. Their absence is no loss.
    pub fn start_afresh(&mut self) {
        self.observed.clear();
        self.distrust(Trust::Outdated);
    }

    /// Looks for the mark, and puts back one that Consul has lost. Also says whether the host has keys left.
    pub async fn look_at(&mut self, eviction: &mut Eviction) -> Result<(Mark, bool), Error> {
        let summaries = [Key::Record, Key::Manifest];
        self.observed = self.keys.fetch(&BTreeSet::from([Key::Record, Key::Manifest, Key::Eviction])).await?;
        let has_keys = summaries.iter().any(|key| self.observed.contains_key(key));
        if let Some(mark) = self.observed.get(&Key::Eviction) {
            if eviction.mark.as_ref() != Some(mark) {
                *eviction = Eviction { mark: Some(mark.clone()), gone: BTreeSet::new() };
            }
            eviction.gone.extend(summaries.into_iter().filter(|key| !self.observed.contains_key(key)));
            return Ok((Mark::Present, has_keys));
        }
        let Some(mark) = &eviction.mark else { return Ok((Mark::Lost, has_keys)) };
        let is_back = |key| self.observed.get(key).is_some_and(|stored: &Stored| stored.index < mark.index);
        // Lifting a mark is a write, which raises the index.
        if !eviction.gone.iter().any(is_back) && self.keys.index_of(&Key::Eviction).await? > mark.index {
            return Ok((Mark::Lifted, has_keys));
        }
        let put_back = self.keys.put_back_eviction(&mark.value).await?;
        eviction.mark = put_back.map(|index| Stored { index, ..mark.clone() });
        eviction.gone.clear();
        Ok((if put_back.is_some() { Mark::Present } else { Mark::Lost }, has_keys))
    }

    /// Deletes the manifest, the copies and the hints, unless a session holds the id. Returns whether none does.
    pub async fn erase_lasting_keys(&mut self) -> Result<bool, Error> {
        self.distrust(Trust::Outdated);
        self.observed = self.keys.read(BTreeSet::new(), &self.observed).await?;
        if self.holder().is_some() {
            return Ok(false);
        }
        self.keys.add_stray_copies(&mut self.observed).await?;
        let holder = self.observed.get(&Key::Manifest).and_then(|manifest| manifest.session.clone());
        match self.write_all(plan::erase(&self.observed)).await {
            // What the token may not delete is left to `forget` and the keeper.
            Ok(()) | Err(WriteError::Denied(_)) => {}
            Err(WriteError::Failed(error)) => return Err(error),
        }
        for session in self.copies_session.candidates(holder.as_ref()) {
            if copies::node_if_ours(&self.keys, &session).await?.is_some() {
                self.keys.end_session(&session).await?;
            }
        }
        self.copies_session.forget();
        Ok(true)
    }
}
