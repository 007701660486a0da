//! The files whose edits take effect by themselves: the minion's config and the grains files.

mod id;
mod includes;
mod minion;
mod visit;

use std::path::Path;

use consul_mine_layout::HostId;
use consul_mine_target::Grains;
pub use minion::{MineOptions, MinionConfig};
use serde::{Deserialize, Serialize};
pub use visit::Stamps;
use visit::{ConfigFiles, Visit};

use crate::collect::Screened;
use crate::config::{Config, Error, or_default_if_missing};

/// What the files say, less their secret grains. It is saved, so that it outlives a file that breaks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Files {
    /// Where they were read. What was good in one place says nothing about another.
    places: [Option<String>; 2],
    pub minion: MinionConfig,
    pub minion_grains: MinionGrains,
    /// The file that `grains_file` names.
    pub own_grains: Screened,
}

/// The minion's `grains` file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MinionGrains {
    pub written: Screened,
    /// The grains that Salt 3008 reads otherwise than 3006 does, such as `010`.
    pub other_reading: Grains,
}

/// One pass over the files.
#[derive(Clone, Default)]
pub struct Reading {
    pub files: Files,
    /// Why the files whose last good contents stand in could not be read.
    pub broken: Vec<String>,
    pub warnings: Vec<String>,
    pub stamps: Stamps,
    /// No file was edited later than this, in milliseconds since 1970.
    pub edited_ms: u64,
    /// Whether `salt-call` would ask a master.
    pub has_master: bool,
    config_files: Option<ConfigFiles>,
}

/// What to do about a named pipe, which blocks until someone writes to it.
#[derive(Clone, Copy, PartialEq)]
pub enum Pipes {
    Read,
    Refuse,
}

impl Files {
    /// `chosen` is the name that a minion with no id would choose.
    pub fn id(&self, config: &Config, chosen: &str) -> Result<HostId, Error> {
        if let Some(id) = &config.id {
            return Ok(id.clone());
        }
        let folder = config.salt_dir.as_deref().unwrap_or(Path::new("/etc"));
        self.minion.id.resolve(chosen).map_err(|cause| Error::in_file(folder, cause))
    }
}

impl Reading {
    /// What an earlier agent saved, to fall back on.
    pub fn saved(files: Files) -> Self {
        Self { files, ..Self::default() }
    }

    /// As the last good one, for files that cannot be used.
    pub fn standing_in(self, cause: String) -> Self {
        Self { broken: vec![cause], ..self }
    }

    pub fn is_of(&self, config: &Config) -> bool {
        self.files.places == places(config)
    }
}

/// Reads every file. One that is broken keeps what it said in `last`, or else is an error.
pub fn read(config: &Config, last: Option<&Reading>, pipes: Pipes) -> Result<Reading, Error> {
    let last = last.filter(|last| last.is_of(config));
    let good = last.map(|last| &last.files);
    let mut visit = Visit::new(pipes, last.and_then(|last| last.config_files.clone()));
    let mut files = Files { places: places(config), ..Files::default() };
    if let Some(folder) = &config.salt_dir {
        let minion = MinionConfig::load(folder, config, &mut visit);
        files.minion = visit.or_last_good(minion, good.map(|good| &good.minion))?;
        let grains = minion_grains(&folder.join("grains"), config, &mut visit);
        files.minion_grains = visit.or_last_good(grains, good.map(|good| &good.minion_grains))?;
    }
    if let Some(path) = &config.grains_file {
        let grains = own_grains(path, config, &mut visit);
        files.own_grains = visit.or_last_good(grains, good.map(|good| &good.own_grains))?;
    }
    Ok(Reading {
        has_master: files.minion.master_key.as_ref().is_some_and(|key| key.is_file()),
        files,
        edited_ms: visit.stamps.newest_ms(),
        broken: visit.broken,
        warnings: visit.warnings,
        stamps: visit.stamps,
        config_files: visit.last_good,
    })
}

fn places(config: &Config) -> [Option<String>; 2] {
    [&config.salt_dir, &config.grains_file].map(|path| Some(path.as_ref()?.display().to_string()))
}

fn minion_grains(path: &Path, config: &Config, visit: &mut Visit) -> Result<MinionGrains, Error> {
    visit.enter(path)?;
    let file = or_default_if_missing(consul_mine_yaml::load_grains(path))?;
    visit.warnings.extend(file.warnings);
    let written = config.secrets.screen_grains(file.grains);
    let mut other_reading = config.secrets.screen_grains(file.as_pyyaml).grains;
    other_reading.retain(|name, value| written.grains.get(name) != Some(value));
    Ok(MinionGrains { written, other_reading })
}

/// Someone named this file, so it has to exist.
fn own_grains(path: &Path, config: &Config, visit: &mut Visit) -> Result<Screened, Error> {
    visit.enter(path)?;
    Ok(config.secrets.screen_grains(consul_mine_yaml::load(path)?))
}

#[cfg(test)]
mod tests;
