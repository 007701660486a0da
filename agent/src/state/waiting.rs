//! A minion's report that found no agent, and waits for the next one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use consul_mine_cli::UNFINISHED;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::dir::make_folder;
use crate::collect::grains::machine_id;

const FILE: &str = "waiting.json";

#[derive(Serialize, Deserialize)]
struct Waiting<T> {
    /// A report that was left on a disk image is not for the image's clones.
    machine_id: Option<String>,
    report: T,
}

/// The minion is root where the agent, whose folder this is, may not be. So no link in it is followed.
pub fn leave(folder: &Path, report: impl Serialize) -> io::Result<()> {
    make_folder(folder)?;
    let mut file = NamedTempFile::with_prefix_in(UNFINISHED, folder)?;
    file.write_all(&serde_json::to_vec(&Waiting { machine_id: machine_id(), report })?)?;
    fchown(&file, Some(fs::metadata(folder)?.uid()), None)?;
    file.as_file().sync_all()?;
    file.persist(folder.join(FILE))?;
    File::open(folder)?.sync_all()
}

pub fn is_there(folder: &Path) -> bool {
    folder.join(FILE).is_file()
}

pub fn read<T: DeserializeOwned>(folder: &Path) -> Option<T> {
    let waiting: Waiting<T> = serde_json::from_slice(&fs::read(folder.join(FILE)).ok()?).ok()?;
    (waiting.machine_id == machine_id()).then_some(waiting.report)
}

pub fn remove(folder: &Path) -> io::Result<()> {
    fs::remove_file(folder.join(FILE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_in_the_reports_place_is_replaced_and_not_followed() {
        let (folder, other) = (tempfile::tempdir().unwrap(), NamedTempFile::new().unwrap());
        std::os::unix::fs::symlink(&other, folder.path().join(FILE)).unwrap();
        leave(folder.path(), 7).unwrap();
        assert_eq!(fs::read_to_string(&other).unwrap(), "");
        assert_eq!(read(folder.path()), Some(7));
        assert_eq!(fs::metadata(folder.path().join(FILE)).unwrap().mode() & 0o777, 0o600);
    }
}
