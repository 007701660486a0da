//! `query.yaml`.

use std::path::Path;

use consul_mine_cli::Failure;
use consul_mine_client::Settings;
use consul_mine_layout::{Prefix, SecretNames};
use consul_mine_read::Datacenters;
use consul_mine_target::{Nodegroups, read_nodegroups};
use serde::Deserialize;

use super::messages::warn;

const DEFAULT_FILE: &str = "/etc/consul-mine/query.yaml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub prefix: Option<Prefix>,
    pub consul: Settings,
    pub datacenter: Datacenters,
    pub allow_partial: bool,
    #[serde(deserialize_with = "read_nodegroups")]
    pub nodegroups: Nodegroups,
    secret_grains: Option<Vec<String>>,
}

/// A Salt master's config, of which one key matters here.
#[derive(Deserialize)]
struct NodegroupsFile {
    #[serde(deserialize_with = "read_nodegroups")]
    nodegroups: Nodegroups,
}

pub fn load(file: Option<&Path>, nodegroups_file: Option<&Path>) -> Result<Config, Failure> {
    let mut config = match consul_mine_yaml::load(file.unwrap_or(Path::new(DEFAULT_FILE))) {
        Err(error) if file.is_none() && error.is_not_found() => Config::default(),
        other => other.map_err(Failure::usage)?,
    };
    if let Some(file) = nodegroups_file {
        config
            .nodegroups
            .extend(consul_mine_yaml::load::<NodegroupsFile>(file).map_err(Failure::usage)?.nodegroups);
    }
    Ok(config)
}

impl Config {
    pub fn secret_names(&self) -> SecretNames {
        self.secret_grains.as_deref().map(SecretNames::new).unwrap_or_default()
    }

    pub fn warn_of_secrets<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let secret = self.secret_names();
        for name in names.filter(|name| secret.contains(name)) {
            warn(format_args!(
                "agents keep a grain named `{name}` out of Consul as a secret (see secret_grains), unless their \
                 public_grains lists it"
            ));
        }
    }
}
