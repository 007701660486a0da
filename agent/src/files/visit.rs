//! What one pass over the files has touched, so that the next edit can be noticed.
//!
//! Polling sees through renames, links and files that do not exist yet, where inotify needs a watch for each.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::Pipes;
use super::includes::Options;
use super::minion::Written;
use crate::config::{Error, load_optional};

/// What each file of the minion's config says.
pub(super) type ConfigFiles = BTreeMap<PathBuf, Options>;

/// How each file and folder looked. `None` is one that is missing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stamps(BTreeMap<PathBuf, Option<Stamp>>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed_ns: i128,
}

pub(super) struct Visit {
    pipes: Pipes,
    pub stamps: Stamps,
    pub broken: Vec<String>,
    pub warnings: Vec<String>,
    /// `None` until the config has been read whole. After that, a file that is not in it is new.
    pub last_good: Option<ConfigFiles>,
    read: ConfigFiles,
}

impl Stamp {
    fn of(about: &Metadata) -> Self {
        let changed_ns = i128::from(about.ctime()) * 1_000_000_000 + i128::from(about.ctime_nsec());
        Self { inode: about.ino(), size: about.len(), changed_ns }
    }

    fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().as_ref().map(Self::of)
    }
}

impl Stamps {
    /// How the same paths look now.
    pub fn again(&self) -> Self {
        Self(self.0.keys().map(|path| (path.clone(), Stamp::at(path))).collect())
    }

    /// The time of the latest change. A file that was deleted left its time on its folder.
    pub(super) fn newest_ms(&self) -> u64 {
        let stamps = self.0.iter().filter_map(|(path, stamp)| stamp.or_else(|| Stamp::at(path.parent()?)));
        stamps.filter_map(|stamp| u64::try_from(stamp.changed_ns / 1_000_000).ok()).max().unwrap_or(0)
    }
}

impl Visit {
    pub fn new(pipes: Pipes, last_good: Option<ConfigFiles>) -> Self {
        let (stamps, broken, warnings, read) = Default::default();
        Self { pipes, stamps, broken, warnings, last_good, read }
    }

    /// To be called before a path is read, so that an edit during the read counts as a later one.
    pub fn enter(&mut self, path: &Path) -> Result<(), Error> {
        let about = fs::metadata(path).ok();
        self.stamps.0.insert(path.to_owned(), about.as_ref().map(Stamp::of));
        if self.pipes == Pipes::Refuse && about.is_some_and(|about| about.file_type().is_fifo()) {
            return Err(Error::in_file(path, "it is a pipe, and reading it would block"));
        }
        Ok(())
    }

    /// One file of the minion's config. It is checked on its own, while an error can still be given a line.
    pub fn options(&mut self, path: &Path) -> Result<Options, Error> {
        let loaded = self.enter(path).and_then(|()| load_optional::<Written>(path));
        let last_good = self.last_good.as_ref().map(|files| files.get(path).cloned().unwrap_or_default());
        let options = self.or_last_good(loaded.and_then(|_| load_optional(path)), last_good.as_ref())?;
        self.read.insert(path.to_owned(), options.clone());
        Ok(options)
    }

    /// The minion's config was put together, so its files are the ones to fall back on.
    pub fn keep_config_files(&mut self) {
        self.last_good = Some(std::mem::take(&mut self.read));
    }

    pub fn or_last_good<T: Clone>(&mut self, read: Result<T, Error>, good: Option<&T>) -> Result<T, Error> {
        match (read, good) {
            (Err(error), Some(good)) => {
                self.broken.push(error.to_string());
                Ok(good.clone())
            }
            (read, _) => read,
        }
    }
}
