//! The state directory.

mod dir;
mod file;
mod migrate;
mod saved;
pub mod waiting;

use std::path::Path;

use consul_mine_cli::Failure;
use consul_mine_layout::HostId;
use consul_mine_publish::KnownSession;
pub use dir::StateDir;
use file::{Found, StateFile, Stored};
pub use saved::{Clearance, Drain, Edits, Failing, Given, Json, Origin, Payload, Saved, Times};
use serde::{Deserialize, Serialize};

use crate::clock::boot_id;

const STATE: &str = "state.json";
const SESSIONS: &str = "session.json";

/// The two files of one host.
pub struct HostFiles {
    state: StateFile,
    sessions: StateFile,
}

#[derive(Default, Serialize, Deserialize)]
struct Sessions {
    boot_id: String,
    sessions: Vec<KnownSession>,
}

impl HostFiles {
    pub fn new(folder: &Path, id: &HostId) -> Self {
        Self {
            state: StateFile::new(folder.join(STATE), id),
            sessions: StateFile::new(folder.join(SESSIONS), id),
        }
    }

    /// The state, and the sessions of this boot. One from another boot may by now belong to a clone of this
    /// machine, and is left to expire.
    pub fn load(&self, notices: &mut Vec<String>) -> Result<(Saved, Vec<KnownSession>), Failure> {
        let sessions: Sessions = self.sessions.load(notices)?;
        let mut saved = self.state.load(notices)?;
        migrate::date_reports(&mut saved, &sessions.boot_id);
        let is_of_this_boot = !sessions.boot_id.is_empty() && sessions.boot_id == boot_id();
        Ok((saved, if is_of_this_boot { sessions.sessions } else { Vec::new() }))
    }

    pub fn has_state(&self) -> bool {
        self.state.exists()
    }

    pub fn has_sessions(&self) -> bool {
        self.sessions.exists()
    }

    pub fn save_state(&self, saved: &Saved) -> Result<(), Failure> {
        self.state.save(saved)
    }

    pub fn save_sessions(&self, sessions: &[KnownSession]) -> Result<(), Failure> {
        self.sessions.save(&Sessions { boot_id: boot_id(), sessions: sessions.to_vec() })
    }
}

impl Stored for Sessions {}

/// What an agent with this id would find in the directory. Changes nothing.
pub fn peek(folder: &Path, id: &HostId) -> Result<Saved, Failure> {
    let Found::Usable(saved) = HostFiles::new(folder, id).state.read()? else { return Ok(Saved::default()) };
    Ok(saved)
}

/// What the last agent on this machine saved and under which id, for when the id is not known yet.
pub fn last_saved(folder: &Path) -> (Option<HostId>, Saved) {
    let (id, saved) = StateFile::read_any_id(&folder.join(STATE)).unzip();
    (id, saved.unwrap_or_default())
}
