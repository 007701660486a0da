//! The grains that come from files and flags.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::{Error, load_optional};

/// Lowest first. As in Salt, a higher layer replaces a grain whole.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Layers {
    pub minion_file: Option<PathBuf>,
    pub minion_config: Map<String, Value>,
    /// Someone named this file, so it has to exist.
    pub own_file: Option<PathBuf>,
    /// `agent.yaml` and the flags.
    pub own: Map<String, Value>,
}

impl Layers {
    pub fn read(&self) -> Result<Map<String, Value>, Error> {
        let mut grains: Map<_, _> =
            self.minion_file.as_deref().map(load_optional).transpose()?.unwrap_or_default();
        grains.extend(self.minion_config.clone());
        if let Some(path) = &self.own_file {
            grains.extend(consul_mine_yaml::load::<Map<_, _>>(path)?);
        }
        grains.extend(self.own.clone());
        Ok(grains)
    }
}
