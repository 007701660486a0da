//! One file of the state directory: JSON with a format version and an owner, replaced atomically.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use consul_mine_cli::{Failure, replace_file, unix_time};
use consul_mine_layout::HostId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::collect::grains::machine_id;

const FORMAT: u64 = 1;

/// Whose state it is. A cloned disk carries another machine's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    id: HostId,
    machine_id: String,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u64,
    owner: Owner,
    content: T,
}

#[derive(Clone, Debug)]
pub struct StateFile {
    path: PathBuf,
    owner: Owner,
}

pub enum Found<T> {
    Usable(T),
    /// `label` goes into the name that the file is kept under.
    Unusable {
        label: &'static str,
        why: String,
    },
}

impl StateFile {
    pub fn new(path: PathBuf, id: &HostId) -> Self {
        Self { path, owner: Owner { id: id.clone(), machine_id: machine_id().unwrap_or_default() } }
    }

    /// A missing file is an empty one. One that cannot be read now, or only by a newer agent, is an error.
    pub fn read<T: DeserializeOwned + Default>(&self) -> Result<Found<T>, Failure> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Usable(T::default())),
            other => other.map_err(|error| failed(&self.path, "read", error))?,
        };
        if let Ok(Version { format }) = serde_json::from_slice(&bytes)
            && format > FORMAT
        {
            let why = format!(
                "it is in format {format}, newer than this agent's {FORMAT}; upgrade, or move it away"
            );
            return Err(failed(&self.path, "read", why));
        }
        Ok(match serde_json::from_slice::<Envelope<T>>(&bytes) {
            Ok(file) if file.owner == self.owner => Found::Usable(file.content),
            Ok(Envelope { owner: Owner { id, machine_id }, .. }) => {
                let why = format!("was saved by another host (id `{id}`, machine id `{machine_id}`)");
                Found::Unusable { label: "foreign", why }
            }
            Err(error) => Found::Unusable { label: "damaged", why: format!("is damaged ({error})") },
        })
    }

    /// Reads the file. One that is of no use is set aside, and `notices` says so.
    pub fn load<T: DeserializeOwned + Default>(&self, notices: &mut Vec<String>) -> Result<T, Failure> {
        let (label, why) = match self.read()? {
            Found::Usable(content) => return Ok(content),
            Found::Unusable { label, why } => (label, why),
        };
        let mut names =
            (unix_time()..).map(|stamp| self.path.with_added_extension(format!("{label}-{stamp}")));
        let aside = names.find(|name| !name.exists()).unwrap_or_default();
        fs::rename(&self.path, &aside).map_err(|error| failed(&self.path, "set aside", error))?;
        notices.push(format!("{} {why}, and was set aside as {}", self.path.display(), aside.display()));
        Ok(T::default())
    }

    /// Returns once the content is on disk.
    pub fn save(&self, content: &impl Serialize) -> Result<(), Failure> {
        let envelope = Envelope { format: FORMAT, owner: self.owner.clone(), content };
        let bytes = serde_json::to_vec(&envelope).map_err(|error| failed(&self.path, "save", error))?;
        replace_file(&self.path, &bytes, 0o600).map_err(|error| failed(&self.path, "save", error))
    }
}

pub(super) fn failed(path: &Path, action: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("cannot {action} {}: {cause}", path.display()))
}
