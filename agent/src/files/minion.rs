//! What the agent takes from a Salt minion's config.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use consul_mine_layout::FunctionName;
use consul_mine_target::{Grains, python_text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::id::IdRules;
use super::includes;
use super::visit::Visit;
use crate::collect::{Screened, is_sdb_address, truthy};
use crate::config::functions::{self, Entry};
use crate::config::{Config, Definition, Error, present};

const MAX_ID_FILE_BYTES: usize = 64 << 10;
const MINUTES_IN_A_YEAR: f64 = 366.0 * 24.0 * 60.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MinionConfig {
    pub(super) id: IdRules,
    pub grains: Screened,
    /// `None` if it has no `mine_functions`.
    pub functions: Option<BTreeMap<FunctionName, Definition>>,
    /// It has `mine_enabled: False`.
    pub mine_disabled: bool,
    /// `None` unless it is written: Salt's default of an hour is not taken over.
    pub mine_interval: Option<Duration>,
    pub options: MineOptions,
    /// Where the master's key is cached, unless the minion is set up to have no master.
    pub master_key: Option<PathBuf>,
}

/// The options under `consul_mine` that concern the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MineOptions {
    pub remember: Option<bool>,
    pub master_only: Option<Vec<String>>,
}

/// The options that matter here, as they are written. All others are Salt's business.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Written {
    id: Value,
    append_domain: Option<String>,
    minion_id_caching: Option<Value>,
    minion_id_lowercase: Value,
    minion_id_remove_domain: Value,
    grains: Option<Grains>,
    #[serde(deserialize_with = "present")]
    mine_functions: Option<Option<BTreeMap<FunctionName, Entry>>>,
    mine_enabled: Option<Value>,
    mine_interval: Value,
    consul_mine: Value,
    file_client: Value,
    master_type: Value,
    root_dir: Option<PathBuf>,
    pki_dir: Option<PathBuf>,
}

impl MinionConfig {
    pub(super) fn load(folder: &Path, config: &Config, visit: &mut Visit) -> Result<Self, Error> {
        let main = folder.join("minion");
        let written: Written = serde_json::from_value(includes::gather(&main, visit)?.into())
            .map_err(|error| Error::in_file(&main, error))?;
        let options = written.options().map_err(|cause| Error::in_file(&main, cause))?;
        let given = if config.id.is_none() { written.given_id(folder, visit)? } else { None };
        visit.keep_config_files();
        Ok(Self {
            options,
            master_key: written.master_key(),
            mine_interval: written.mine_interval(visit),
            mine_disabled: !written.mine_enabled.as_ref().is_none_or(truthy),
            grains: config.secrets.screen_grains(written.grains.unwrap_or_default()),
            functions: written.mine_functions.map(|all| functions::definitions(all.unwrap_or_default())),
            id: IdRules {
                given,
                append_domain: written.append_domain,
                lowercase: truthy(&written.minion_id_lowercase),
                remove_domain: written.minion_id_remove_domain,
            },
        })
    }

    pub fn enabled_function(&self, name: &FunctionName) -> Option<&Definition> {
        self.functions.as_ref().filter(|_| !self.mine_disabled)?.get(name)
    }

    /// The functions that the minion would run.
    pub fn enabled_functions(&self) -> impl Iterator<Item = (&FunctionName, &Definition)> {
        self.functions.iter().filter(|_| !self.mine_disabled).flatten()
    }
}

impl Written {
    /// Reads them as the extension does. What only Salt can resolve is left to the minion's report.
    fn options(&self) -> Result<MineOptions, String> {
        let written = |key| {
            let value = &self.consul_mine[key];
            Some(value).filter(|value| !value.is_null() && !is_sdb_address(value))
        };
        let remember = written("remember").map(|value| {
            let truth = python_text(value).to_lowercase().parse();
            truth.map_err(|_| format!("consul_mine:remember is {value}; write true or false"))
        });
        let master_only = written("master_only").map(|value| {
            globs(value).ok_or_else(|| format!("consul_mine:master_only is {value}; write a list of globs"))
        });
        Ok(MineOptions { remember: remember.transpose()?, master_only: master_only.transpose()? })
    }

    fn mine_interval(&self, visit: &mut Visit) -> Option<Duration> {
        if self.mine_interval.is_null() {
            return None;
        }
        let text = python_text(&self.mine_interval).to_string();
        let minutes = text.parse().ok().filter(|minutes| (0.001..=MINUTES_IN_A_YEAR).contains(minutes));
        if minutes.is_none() {
            visit
                .warnings
                .push(format!("the minion's mine_interval is ignored: {text} is no time in minutes"));
        }
        minutes.map(|minutes: f64| Duration::from_secs_f64(minutes * 60.0))
    }

    fn master_key(&self) -> Option<PathBuf> {
        let folder = self.rooted(self.pki_dir.as_deref().unwrap_or(Path::new("/etc/salt/pki/minion")));
        (self.file_client != "local" && self.master_type != "disable")
            .then(|| folder.join("minion_master.pub"))
    }

    /// The id in the config, or else the one that the minion has cached.
    fn given_id(&self, folder: &Path, visit: &mut Visit) -> Result<Option<String>, Error> {
        if !self.id.is_null() && self.id != "" {
            return Ok(Some(python_text(&self.id).to_string()));
        }
        if !self.minion_id_caching.as_ref().is_none_or(truthy) {
            return Ok(None);
        }
        let under_root = self.root_dir.as_ref().map(|_| self.rooted(Path::new("/etc/salt/minion_id")));
        for path in under_root.into_iter().chain([folder.join("minion_id")]) {
            visit.enter(&path)?;
            let text = match consul_mine_text::read_file(&path, MAX_ID_FILE_BYTES) {
                Err(consul_mine_text::Error::Io(error)) if error.kind() == ErrorKind::NotFound => continue,
                read => read.map_err(|error| Error::in_file(&path, format!("cannot read: {error}")))?,
            };
            let id = text.lines().next().unwrap_or_default().trim();
            if !id.is_empty() && id != "localhost" {
                return Ok(Some(id.to_owned()));
            }
        }
        Ok(None)
    }

    fn rooted(&self, path: &Path) -> PathBuf {
        match &self.root_dir {
            Some(root) if !path.starts_with(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            _ => path.to_owned(),
        }
    }
}

/// A list, or text with commas.
fn globs(value: &Value) -> Option<Vec<String>> {
    let mut globs = Vec::new();
    for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        if !(item.is_string() || item.is_number()) {
            return None;
        }
        globs.extend(python_text(item).split(',').map(|glob| glob.trim().to_owned()));
    }
    Some(globs)
}
