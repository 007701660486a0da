//! One file of the state directory: JSON with a format version and an owner, replaced atomically.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use consul_mine_cli::{Failure, replace_file, unix_time};
use consul_mine_layout::HostId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::collect::grains::machine_id;

const FOREIGN: &str = "foreign";

/// The content of a file.
pub trait Stored: Default + Serialize + DeserializeOwned {
    const FORMAT: u64 = 1;

    /// `format` is no newer than [`Self::FORMAT`].
    fn open(_format: u64, content: &str, _id: &HostId) -> serde_json::Result<Self> {
        serde_json::from_str(content)
    }
}

/// Whose state it is. A cloned disk carries another machine's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Owner {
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
    Missing,
    /// These two say why it is of no use.
    Foreign(String),
    Damaged(String),
}

impl StateFile {
    pub fn new(path: PathBuf, id: &HostId) -> Self {
        Self { path, owner: Owner { id: id.clone(), machine_id: machine_id().unwrap_or_default() } }
    }

    /// A file that cannot be read now, or only by a newer agent, is an error.
    pub fn read<T: Stored>(&self) -> Result<Found<T>, Failure> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Found::Missing),
            other => other.map_err(|error| failed(&self.path, "read", error))?,
        };
        if let Ok(Version { format }) = serde_json::from_slice(&bytes)
            && format > T::FORMAT
        {
            let why = format!(
                "it is in format {format}, newer than this agent's {}; upgrade, or move it away",
                T::FORMAT
            );
            return Err(failed(&self.path, "read", why));
        }
        Ok(match open(&bytes) {
            Ok(file) if file.owner == self.owner => Found::Usable(file.content),
            Ok(Envelope { owner: Owner { id, machine_id }, .. }) => {
                Found::Foreign(format!("was saved by another host (id `{id}`, machine id `{machine_id}`)"))
            }
            Err(error) => Found::Damaged(format!("is damaged ({error})")),
        })
    }

    /// What this machine saved under any id, if it can be read.
    pub fn read_any_id<T: Stored>(path: &Path) -> Option<(HostId, T)> {
        let file = open(&fs::read(path).ok()?).ok()?;
        let is_ours = file.format <= T::FORMAT && file.owner.machine_id == machine_id().unwrap_or_default();
        is_ours.then_some((file.owner.id, file.content))
    }

    /// Reads the file. One that is of no use is set aside, and `notices` says so.
    pub fn load<T: Stored>(&self, notices: &mut Vec<String>) -> Result<T, Failure> {
        let (label, why) = match self.read()? {
            Found::Usable(content) => return Ok(content),
            Found::Missing => return self.take_back(),
            Found::Foreign(why) => (FOREIGN, why),
            Found::Damaged(why) => ("damaged", why),
        };
        let mut names =
            (unix_time()..).map(|stamp| self.path.with_added_extension(format!("{label}-{stamp}")));
        let aside = names.find(|name| !name.exists()).unwrap_or_default();
        fs::rename(&self.path, &aside).map_err(|error| failed(&self.path, "set aside", error))?;
        notices.push(format!("{} {why}, and was set aside as {}", self.path.display(), aside.display()));
        if label == FOREIGN { self.take_back() } else { Ok(T::default()) }
    }

    /// Brings back this host's own file, if it was set aside while the agent ran under another id.
    fn take_back<T: Stored>(&self) -> Result<T, Failure> {
        let prefix = self.path.with_added_extension(FOREIGN).display().to_string();
        let entries = self.path.parent().and_then(|folder| folder.read_dir().ok());
        let paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        let asides: BTreeSet<_> =
            paths.filter(|path| path.display().to_string().starts_with(&prefix)).collect();
        for path in asides.into_iter().rev() {
            let aside = Self { path, owner: self.owner.clone() };
            if let Ok(Found::Usable(content)) = aside.read() {
                fs::rename(&aside.path, &self.path)
                    .map_err(|error| failed(&aside.path, "take back", error))?;
                return Ok(content);
            }
        }
        Ok(T::default())
    }

    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Returns once the content is on disk.
    pub fn save<T: Stored>(&self, content: &T) -> Result<(), Failure> {
        let envelope = Envelope { format: T::FORMAT, owner: self.owner.clone(), content };
        let bytes = serde_json::to_vec(&envelope).map_err(|error| failed(&self.path, "save", error))?;
        replace_file(&self.path, &bytes, 0o600).map_err(|error| failed(&self.path, "save", error))
    }
}

fn open<T: Stored>(bytes: &[u8]) -> serde_json::Result<Envelope<T>> {
    let Envelope::<&RawValue> { format, owner, content } = serde_json::from_slice(bytes)?;
    Ok(Envelope { format, content: T::open(format, content.get(), &owner.id)?, owner })
}

pub(super) fn failed(path: &Path, action: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("cannot {action} {}: {cause}", path.display()))
}
