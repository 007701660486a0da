//! The writes that do not depend on what is desired.

use consul_mine_client::{MAX_TXN_OPS, SessionId};

use super::{Change, Put, Write};
use crate::key::{self, Key, Observed};
use crate::lease::OwnSessions;

/// A change that moves the record's index, and so stops any earlier write that is still on its way.
/// One that would have made the record ours needs none: it and ours cannot both pass their checks.
pub fn fence(observed: &Observed, session: &SessionId) -> Option<Change> {
    let is_ours = observed.get(&Key::Record)?.session.as_ref() == Some(session);
    let mut record = key::record(observed).filter(|_| is_ours)?;
    record.fence = record.fence.wrapping_add(1);
    Some(Change::Put(Put::new(&Key::Record, record.to_bytes().into(), Some(session), observed)))
}

/// Notes the stop in a manifest that one of `sessions` wrote, and that will outlive it.
pub fn stop(observed: &Observed, sessions: &OwnSessions, now: u64) -> Option<Write> {
    let mut manifest = key::manifest(observed)?;
    let holder = key::holder(observed);
    let is_ours = sessions.contains(&SessionId(manifest.session.clone()))
        && holder.is_none_or(|holder| sessions.contains(holder));
    let copies_session = observed[&Key::Manifest].session.as_ref();
    let goes_with_host = copies_session.is_some_and(|session| sessions.contains(session));
    if !is_ours || manifest.stopped.is_some() || goes_with_host {
        return None;
    }
    manifest.stopped = Some(now);
    let stopped = Put::new(&Key::Manifest, manifest.to_bytes().into(), copies_session, observed);
    // Any earlier write of this host checks the manifest too, so none can land after this one.
    Some(Write::Transaction(vec![Change::Check(Key::Manifest), Change::Put(stopped)]))
}

/// Deletes every lasting key. The manifest goes first, and with it the host leaves every answer.
pub fn erase(observed: &Observed) -> Vec<Write> {
    let deletions: Vec<_> =
        observed.keys().filter(|key| key.is_lasting()).cloned().map(Change::Delete).collect();
    let transaction =
        |chunk: &[Change]| Write::Transaction([&[Change::Check(Key::Manifest)], chunk].concat());
    // Each transaction also checks the record.
    deletions.chunks(MAX_TXN_OPS - 2).map(transaction).collect()
}
