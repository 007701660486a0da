//! How some files look, so that an edit can be noticed.
//!
//! Polling sees through renames, links and files that do not exist yet, where inotify needs a watch for each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use consul_mine_target::Glob;

/// How long a changed file has to stay as it is. An editor that empties a file before it writes must not make
/// the host lose its role meanwhile.
pub const STEADY: Duration = Duration::from_secs(1);
/// What Salt writes beside the minion's files as it runs.
const IGNORED: [&str; 2] = ["_schedule.conf", "__pycache__"];

/// Those of the files that exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stamps(BTreeMap<PathBuf, Stamp>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed_ns: i128,
}

impl Stamps {
    /// The last part of a pattern may be a glob.
    pub fn of<'a>(patterns: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let files = patterns.into_iter().flat_map(|pattern| expand(pattern));
        let stamps =
            files.filter(|file| !IGNORED.iter().any(|name| file.ends_with(name))).filter_map(|file| {
                let about = fs::metadata(&file).ok()?;
                let changed_ns = i128::from(about.ctime()) * 1_000_000_000 + i128::from(about.ctime_nsec());
                Some((file, Stamp { inode: about.ino(), size: about.len(), changed_ns }))
            });
        Self(stamps.collect())
    }

    /// Like [`Self::of`], on a thread that may block.
    pub async fn look(patterns: &BTreeSet<PathBuf>) -> Self {
        let patterns = patterns.clone();
        tokio::task::spawn_blocking(move || Self::of(&patterns)).await.unwrap_or_default()
    }

    /// Waits a moment for files that have only just changed.
    pub async fn once_steady(patterns: &BTreeSet<PathBuf>) -> Self {
        let mut stamps = Self::look(patterns).await;
        for _ in 0..3 {
            tokio::time::sleep(stamps.unsteady_for()).await;
            if std::mem::replace(&mut stamps, Self::look(patterns).await) == stamps {
                break;
            }
        }
        stamps
    }

    pub fn unsteady_for(&self) -> Duration {
        STEADY.saturating_sub(Duration::from_millis(
            crate::clock::unix_millis().saturating_sub(self.newest_ms()),
        ))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }

    /// The time of the latest change, in milliseconds since 1970.
    pub fn newest_ms(&self) -> u64 {
        self.0
            .values()
            .filter_map(|stamp| u64::try_from(stamp.changed_ns / 1_000_000).ok())
            .max()
            .unwrap_or(0)
    }
}

fn expand(pattern: &Path) -> Vec<PathBuf> {
    let glob = Glob::new(&pattern.file_name().unwrap_or_default().to_string_lossy());
    let Some(folder) = pattern.parent().filter(|_| !glob.is_literal()) else { return vec![pattern.into()] };
    let is_wanted = |name: &str| glob.matches(name) && !name.starts_with('.');
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| is_wanted(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect()
}
