//! The second session, which holds the copies of a host that is remembered for two days.
//!
//! It is saved nowhere: it is the manifest's holder. So a host that reboots, or is rebuilt, takes up the session
//! with the copies in it, and sessions do not pile up.

use std::time::Duration;

use consul_mine_client::{Error, Kv, SessionId, SessionSpec};
use tokio::time::Instant;

use crate::host_keys::HostKeys;
use crate::key::{Key, Observed};
use crate::lease::OwnSessions;

/// The longest that Consul allows.
const TTL: Duration = Duration::from_secs(24 * 60 * 60);
const RENEW_EVERY: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct CopiesSession(Option<InUse>);

struct InUse {
    id: SessionId,
    /// The node of the host's own session, which this one follows.
    node: Option<String>,
    renewed_at: Instant,
}

impl CopiesSession {
    /// Adopts, renews or creates the session.
    pub async fn acquire(
        &mut self,
        keys: &HostKeys<impl Kv>,
        observed: &Observed,
        sessions: &OwnSessions,
    ) -> Result<SessionId, Error> {
        let holder = other_holder(observed, sessions);
        if let Some(InUse { id, node, renewed_at }) = &self.0
            && (Some(id), node) == (holder, &sessions.node)
            && renewed_at.elapsed() < RENEW_EVERY
        {
            return Ok(id.clone());
        }
        let mut adopted = None;
        for id in self.candidates(holder) {
            let node = node_if_ours(keys, &id).await?;
            if node.is_some_and(|node| sessions.node.as_ref().is_none_or(|wanted| *wanted == node)) {
                match keys.kv.renew_session(&id).await {
                    Ok(_) => adopted = Some(id),
                    Err(Error::Denied { .. }) => continue,
                    Err(error) => return Err(error),
                }
                break;
            }
        }
        let id = match adopted {
            Some(id) => id,
            None => {
                let name = keys.identity.prefix.copies_session_name(&keys.identity.id);
                let spec = SessionSpec { name, ttl_ms: TTL.as_millis() as u64, node: sessions.node.clone() };
                keys.kv.create_session(&spec).await?
            }
        };
        self.0 = Some(InUse { id: id.clone(), node: sessions.node.clone(), renewed_at: Instant::now() });
        Ok(id)
    }

    /// The host's sessions for copies, be they in use or not.
    pub fn candidates(&self, holder: Option<&SessionId>) -> Vec<SessionId> {
        let mut ids = Vec::from_iter(holder.into_iter().chain(self.0.as_ref().map(|own| &own.id)).cloned());
        ids.dedup();
        ids
    }

    pub fn forget(&mut self) {
        self.0 = None;
    }
}

/// The session that holds the manifest, unless it is one that holds live keys.
pub fn other_holder<'a>(observed: &'a Observed, sessions: &OwnSessions) -> Option<&'a SessionId> {
    observed.get(&Key::Manifest)?.session.as_ref().filter(|holder| !sessions.contains(holder))
}

/// The node of a session, if Consul says that it was made for this host's copies. A key can name any session.
pub async fn node_if_ours(keys: &HostKeys<impl Kv>, id: &SessionId) -> Result<Option<String>, Error> {
    let name = keys.identity.prefix.copies_session_name(&keys.identity.id);
    Ok(keys.kv.session(id).await?.filter(|session| session.name == name).map(|session| session.node))
}
