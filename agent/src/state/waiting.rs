//! A minion's report that found no agent, and waits for the next one.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use consul_mine_cli::replace_file;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lock::make_folder;
use crate::collect::grains::machine_id;

const FILE: &str = "waiting.json";

#[derive(Serialize, Deserialize)]
struct Waiting<T> {
    /// A report that was left on a disk image is not for the image's clones.
    machine_id: Option<String>,
    report: T,
}

pub fn leave(folder: &Path, report: impl Serialize) -> io::Result<()> {
    make_folder(folder)?;
    let path = folder.join(FILE);
    replace_file(&path, &serde_json::to_vec(&Waiting { machine_id: machine_id(), report })?, 0o600)?;
    // The minion is root where the agent may not be.
    lchown(path, Some(fs::metadata(folder)?.uid()), None)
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
