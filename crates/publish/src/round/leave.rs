//! What a host does with its lasting keys when it stops, and when it is evicted.

use std::collections::BTreeSet;

use consul_mine_client::Error;

use super::{Rounds, Trust, unix_time};
use crate::keys::WriteError;
use crate::sessions::OwnSessions;
use crate::{Store, plan};

/// A write of ours that was still on its way can fail the first try.
const STOP_TRIES: usize = 2;

impl<S: Store> Rounds<S> {
    /// Notes the time in the manifest, if the host has one that outlives its session.
    pub async fn record_stop(&mut self, sessions: &OwnSessions) -> Result<(), WriteError> {
        self.distrust(Trust::Outdated);
        let mut outcome = Ok(());
        for _ in 0..STOP_TRIES {
            self.observed = self.keys.read_summaries().await?;
            let Some(write) = plan::stop(&self.observed, sessions, unix_time()) else { return Ok(()) };
            self.trust = Trust::WriteInDoubt;
            outcome = self.keys.write(write, &mut self.observed).await;
            if !matches!(outcome, Err(WriteError::Failed(Error::RolledBack(_)))) {
                break;
            }
        }
        outcome
    }

    /// Deletes the manifest, the copies and the hints, unless a session holds the id.
    pub async fn erase_lasting_keys(&mut self) -> Result<(), Error> {
        self.distrust(Trust::Outdated);
        self.observed = self.keys.read(BTreeSet::new(), &self.observed).await?;
        if self.holder().is_some() {
            return Ok(());
        }
        self.keys.add_stray_copies(&mut self.observed).await?;
        match self.write_all(plan::erase(&self.observed)).await {
            // What the token may not delete is left to `forget` and the keeper.
            Ok(()) | Err(WriteError::Denied(_)) => Ok(()),
            Err(WriteError::Failed(error)) => Err(error),
        }
    }
}
