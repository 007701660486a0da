//! The state directory.

mod file;
mod saved;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use consul_mine_cli::Failure;
use consul_mine_layout::HostId;
pub use file::StateFile;
use file::{Found, failed};
pub use saved::{Failing, Given, Saved, Supply};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::publish::{KnownSession, Remember};

const STATE: &str = "state.json";
const SESSIONS: &str = "session.json";

/// The directory, locked against a second agent for as long as this lives.
pub struct StateDir {
    path: PathBuf,
    _lock: File,
}

#[derive(Default, Serialize, Deserialize)]
struct Sessions {
    boot_id: String,
    sessions: Vec<KnownSession>,
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let unusable = |error| {
            failed(path, "use the state directory", format!("{error}; choose another with --state-dir"))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        let lock = File::options().create(true).append(true).open(path.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(failed(path, "use", "another agent is running on it"));
            }
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
        }
        // What an agent leaves when it is killed in the middle of saving.
        let entries = fs::read_dir(path).map_err(unusable)?.flatten();
        for entry in entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(consul_mine_cli::UNFINISHED))
        {
            let _ = fs::remove_file(entry.path());
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn state(&self, id: &HostId) -> StateFile {
        StateFile::new(self.path.join(STATE), id)
    }

    /// The sessions of this boot, and the way to save them. One from another boot may by now belong to a
    /// clone of this machine, and is left to expire.
    pub fn sessions(
        &self,
        id: &HostId,
        notices: &mut Vec<String>,
    ) -> Result<(Vec<KnownSession>, Remember), Failure> {
        let file = StateFile::new(self.path.join(SESSIONS), id);
        let boot_id =
            fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned();
        let saved: Sessions = file.load(notices)?;
        let known = if saved.boot_id == boot_id && !boot_id.is_empty() { saved.sessions } else { Vec::new() };
        let remember = move |sessions: &[KnownSession]| {
            if let Err(error) = file.save(&Sessions { boot_id: boot_id.clone(), sessions: sessions.to_vec() })
            {
                warn!("{error}; after a restart, the agent will have to wait for this session to expire");
            }
        };
        Ok((known, Box::new(remember)))
    }
}

/// What an agent with this id would find in the directory. Changes nothing.
pub fn peek(path: &Path, id: &HostId) -> Result<Saved, Failure> {
    Ok(match StateFile::new(path.join(STATE), id).read()? {
        Found::Usable(saved) => saved,
        Found::Unusable { .. } => Saved::default(),
    })
}
