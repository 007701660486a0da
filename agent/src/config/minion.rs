//! What the agent takes from a Salt minion's config.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use consul_mine_layout::{FunctionName, HostId};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::functions::{self, Definition, Entry};
use super::{Error, includes, load_optional, present};
use crate::collect::{hostname, truthy};

/// The options that matter here. All others are Salt's business.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Minion {
    id: Value,
    append_domain: Option<String>,
    minion_id_caching: Option<Value>,
    minion_id_lowercase: Value,
    minion_id_remove_domain: Value,
    grains: Option<Map<String, Value>>,
    #[serde(deserialize_with = "present")]
    mine_functions: Option<Option<BTreeMap<FunctionName, Entry>>>,
    file_client: Value,
    master_type: Value,
    root_dir: Option<PathBuf>,
    pki_dir: Option<PathBuf>,
}

impl Minion {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let main = folder.join("minion");
        // Each file is checked on its own first, while an error can still be given a line.
        let options =
            includes::gather(&main, |path| load_optional::<Self>(path).and_then(|_| load_optional(path)))?;
        serde_json::from_value(options.into()).map_err(|error| Error::in_file(main, error))
    }

    pub fn grains(&self) -> Map<String, Value> {
        self.grains.clone().unwrap_or_default()
    }

    pub fn functions(&self) -> Option<BTreeMap<FunctionName, Definition>> {
        self.mine_functions.clone().map(|entries| functions::definitions(entries.unwrap_or_default()))
    }

    /// Where the master's key is cached, unless the minion is set up to have no master.
    pub fn master_key(&self) -> Option<PathBuf> {
        let folder = self.rooted(self.pki_dir.as_deref().unwrap_or(Path::new("/etc/salt/pki/minion")));
        (self.file_client != "local" && self.master_type != "disable")
            .then(|| folder.join("minion_master.pub"))
    }

    /// The id that the minion has, or would choose.
    pub fn id(&self, folder: Option<&Path>) -> Result<HostId, Error> {
        let mut id = match &self.id {
            Value::Null => None,
            id => Some(consul_mine_target::python_text(id).to_string()).filter(|id| !id.is_empty()),
        };
        if let (None, Some(folder)) = (&id, folder) {
            id = self.cached_id(folder)?;
        }
        let id = self.with_domain(id.unwrap_or_else(|| self.shorten(hostname::minion_id())));
        id.parse().map_err(|error| Error::in_file(folder.unwrap_or(Path::new("/etc")), error))
    }

    fn cached_id(&self, folder: &Path) -> Result<Option<String>, Error> {
        if !self.minion_id_caching.as_ref().is_none_or(truthy) {
            return Ok(None);
        }
        let under_root = self.root_dir.as_ref().map(|_| self.rooted(Path::new("/etc/salt/minion_id")));
        for path in under_root.into_iter().chain([folder.join("minion_id")]) {
            let text = match std::fs::read_to_string(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read.map_err(|error| Error::in_file(&path, format!("cannot read: {error}")))?,
            };
            let id = text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().trim();
            if !id.is_empty() && id != "localhost" {
                return Ok(Some(id.to_owned()));
            }
        }
        Ok(None)
    }

    /// Applies the options that only touch an id which the minion chose itself.
    fn shorten(&self, name: String) -> String {
        let mut name = if truthy(&self.minion_id_lowercase) { name.to_lowercase() } else { name };
        let end = match &self.minion_id_remove_domain {
            Value::Bool(true) => name.find('.'),
            Value::String(domain) => {
                let ending = format!(".{}", domain.to_ascii_lowercase());
                name.to_ascii_lowercase().strip_suffix(&ending).map(str::len)
            }
            _ => None,
        };
        name.truncate(end.unwrap_or(name.len()));
        name
    }

    fn with_domain(&self, id: String) -> String {
        match &self.append_domain {
            Some(domain)
                if !(id.ends_with(domain) || id.ends_with('.') || id.parse::<Ipv4Addr>().is_ok()) =>
            {
                format!("{id}.{domain}")
            }
            _ => id,
        }
    }

    fn rooted(&self, path: &Path) -> PathBuf {
        match &self.root_dir {
            Some(root) if !path.starts_with(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            _ => path.to_owned(),
        }
    }
}
