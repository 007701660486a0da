//! The sessions that a host has made since it booted.

use consul_mine_client::{SessionId, SessionSpec};
use serde::{Deserialize, Serialize};

/// How many old sessions stay known, so that one which a restored snapshot revives is known as ours.
const KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownSession {
    pub id: SessionId,
    pub spec: SessionSpec,
}

/// Called with the known sessions, oldest first, before a new one holds any key.
pub type SaveSessions = Box<dyn FnMut(&[KnownSession]) + Send + Sync>;

/// What lets a publisher take over from the one before it. The default knows and saves nothing.
pub struct SavedSessions {
    /// What `save` was last given in this boot.
    pub known: Vec<KnownSession>,
    pub save: SaveSessions,
}

/// The session in use, and the earlier ones whose keys it may take over.
pub(crate) struct OwnSessions {
    pub current: SessionId,
    pub earlier: Vec<SessionId>,
}

impl Default for SavedSessions {
    fn default() -> Self {
        Self { known: Vec::new(), save: Box::new(|_| {}) }
    }
}

impl SavedSessions {
    pub(crate) fn add(&mut self, session: KnownSession) {
        self.known.push(session);
        (self.save)(&self.known);
    }

    /// Until the newest session has held the keys, any of the others may be the one that does.
    pub(crate) fn forget_old(&mut self) {
        if self.known.len() > KEPT {
            self.known.drain(..self.known.len() - KEPT);
            (self.save)(&self.known);
        }
    }

    /// `None` if there is no session yet.
    pub(crate) fn own(&self) -> Option<OwnSessions> {
        let (last, earlier) = self.known.split_last()?;
        Some(OwnSessions {
            current: last.id.clone(),
            earlier: earlier.iter().map(|known| known.id.clone()).collect(),
        })
    }
}

impl OwnSessions {
    pub fn contains(&self, session: &SessionId) -> bool {
        *session == self.current || self.earlier.contains(session)
    }
}
