//! Makes the state directory, and keeps a second agent out of it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use consul_mine_cli::{Failure, UNFINISHED};

use super::file::failed;

const LOCK: &str = "lock";

/// The directory, locked for as long as this lives.
pub struct StateDir {
    path: PathBuf,
    /// The lock file, or else the directory itself, if that is read-only and has none.
    _locked: File,
    inode: u64,
}

impl StateDir {
    pub fn open(folder: &Path) -> Result<Self, Failure> {
        make_folder(folder).map_err(|error| unusable(folder, error))?;
        let path = folder.join(LOCK);
        let file = create(&path).or_else(|_| match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => File::open(folder),
            opened => opened,
        });
        let dir = Self::lock(file, folder)?;
        // What an agent leaves when it is killed in the middle of saving.
        for entry in folder.read_dir().map_err(|error| unusable(folder, error))?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(dir)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes and locks the directory again if it has been removed. Nothing may be written unless this works.
    pub fn hold(&mut self) -> Result<(), Failure> {
        let path = self.path.join(LOCK);
        if !fs::metadata(&path).is_ok_and(|there| there.ino() == self.inode) {
            *self = Self::lock(make_folder(&self.path).and_then(|()| create(&path)), &self.path)?;
        }
        Ok(())
    }

    fn lock(opened: io::Result<File>, folder: &Path) -> Result<Self, Failure> {
        let file = opened.map_err(|error| unusable(folder, error))?;
        match file.try_lock().map(|()| file.metadata()) {
            Ok(Ok(about)) => Ok(Self { path: folder.to_owned(), _locked: file, inode: about.ino() }),
            Err(TryLockError::WouldBlock) => Err(failed(folder, "use", "another agent is running on it")),
            Ok(Err(error)) | Err(TryLockError::Error(error)) => Err(unusable(folder, error)),
        }
    }
}

pub(super) fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn create(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

fn unusable(folder: &Path, error: io::Error) -> Failure {
    failed(folder, "use the state directory", format!("{error}; choose another with --state-dir"))
}
