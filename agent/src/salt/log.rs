//! What only the log of `salt-call` tells, since it exits 0 when it has skipped a file or a module.
//!
//! Nothing but names is taken from it: Salt quotes the broken line, and that may hold a secret.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::stamps::Stamps;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Config,
    GrainsFile,
    GrainModule,
}

/// `modules` are the host's own grain modules. Some of Salt's fail to import on every host.
pub fn faults(log: &str, folder: &Path, modules: &Stamps) -> BTreeSet<Fault> {
    let is_own = |name: &str| modules.files().any(|file| file.file_stem().is_some_and(|stem| stem == name));
    let grains_file = || format!("Salt cannot read {}", folder.join("grains").display());
    let fault = |line: &str| {
        let after =
            |start: &str, ends: &[char]| Some(line.split_once(start)?.1.split(ends).next()?.to_owned());
        let (kind, cause) = if let Some((_, rest)) = line.split_once("Error parsing configuration file: ") {
            (FaultKind::Config, format!("Salt cannot parse {}", rest.split(" - ").next()?))
        } else if line.contains("Bad syntax in grains file") {
            (FaultKind::GrainsFile, format!("{}: it has bad syntax", grains_file()))
        } else if let Some(name) = after("Failed to load grains defined in grain file ", &[' ']) {
            match name.as_str() {
                "extra.config" => (FaultKind::GrainsFile, grains_file()),
                _ => (FaultKind::GrainModule, format!("the grain function {name} failed")),
            }
        } else {
            let name = after("Failed to import grains ", &[',', ':', ' ']).filter(|name| is_own(name))?;
            (FaultKind::GrainModule, format!("Salt cannot import the grain module {name}"))
        };
        Some(Fault { kind, cause })
    };
    log.lines().filter_map(fault).collect()
}

pub fn files_read(log: &str) -> impl Iterator<Item = PathBuf> {
    let files = log.lines().filter_map(|line| Some(line.split_once("Reading configuration from ")?.1));
    files.map(|file| file.trim().into())
}
