//! Keeps the state directory equal to what the agent has in memory, whatever happens to the directory.

use std::path::Path;
use std::time::Duration;

use consul_mine_cli::Failure;
use consul_mine_layout::HostId;
use consul_mine_publish::KnownSession;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::control::Server;
use crate::host::{Host, Report};
use crate::state::{HostFiles, Saved, StateDir, waiting};

/// A disk that is full or read-only is not tried on every turn of the loop.
const RETRY: Duration = Duration::from_secs(5);

pub struct Disk {
    dir: StateDir,
    files: HostFiles,
    saved_sessions: Vec<KnownSession>,
    /// Why the directory is behind, and when it was last tried.
    failure: Option<(Failure, Instant)>,
}

impl Disk {
    pub fn new(dir: StateDir, files: HostFiles, saved_sessions: Vec<KnownSession>) -> Self {
        Self { dir, files, saved_sessions, failure: None }
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref().map(|(failure, _)| failure)
    }

    pub fn files_of(&mut self, id: &HostId) -> Result<HostFiles, Failure> {
        self.dir.hold()?;
        Ok(HostFiles::new(self.path(), id))
    }

    pub fn switch_to(&mut self, files: HostFiles) {
        (self.files, self.saved_sessions) = (files, Vec::new());
    }

    /// For a change that is acknowledged only once it is on disk.
    pub fn save(&mut self, saved: &Saved) -> Result<(), String> {
        self.dir.hold().and_then(|()| self.files.save_state(saved)).map_err(|failure| failure.message)
    }

    /// Writes whatever is new, or has been removed from the directory.
    pub fn catch_up(&mut self, host: &mut Host, sessions: &[KnownSession], server: &mut Server) {
        if self.failure.as_ref().is_none_or(|(_, tried)| tried.elapsed() > RETRY) {
            self.failure = self.write(host, sessions, server).err().map(|failure| (failure, Instant::now()));
        }
    }

    fn write(
        &mut self,
        host: &mut Host,
        sessions: &[KnownSession],
        server: &mut Server,
    ) -> Result<(), Failure> {
        self.dir.hold()?;
        // The state goes first: the sessions' file may be all that dates the reports of a migrated one.
        let state = self.write_state(host);
        if !sessions.is_empty() && (self.saved_sessions != sessions || !self.files.has_sessions()) {
            self.files.save_sessions(sessions)?;
            self.saved_sessions = sessions.to_vec();
        }
        server.keep_file().and(state)
    }

    fn write_state(&self, host: &mut Host) -> Result<(), Failure> {
        if host.has_unsaved || !self.files.has_state() {
            self.files.save_state(host.saved())?;
            host.has_unsaved = false;
        }
        Ok(())
    }

    /// Takes in a report that found no agent, and says whether it did. Its file goes once the state has it.
    pub fn take_waiting_report(&mut self, host: &mut Host) -> bool {
        if self.failure.is_some() || !waiting::is_there(self.path()) {
            return false;
        }
        let last = &host.saved().reported.functions_origin;
        let is_newer = |report: &Report| report.origin.made_ms > last.made_ms;
        let Some(report) = waiting::read(self.path()).filter(is_newer) else {
            if !host.has_unsaved {
                let _ = waiting::remove(self.path());
            }
            return false;
        };
        info!("taking the report that the minion left");
        let refusals = host.take_report(report, |_| Ok(())).unwrap_or_else(|cause| {
            let _ = waiting::remove(self.path());
            vec![cause]
        });
        refusals.iter().for_each(|refusal| warn!("{refusal}"));
        host.has_unsaved = true;
        true
    }
}
