//! `agent.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use consul_mine_client::Settings;
use consul_mine_layout::{FunctionName, HostId, Prefix};
use consul_mine_yaml::Error;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::functions::OwnSpelling;
use super::{parse_period, parse_ttl};
use crate::ready;

const DEFAULT_PATH: &str = "/etc/consul-mine/agent.yaml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentFile {
    pub id: Option<HostId>,
    pub ttl: Option<Ttl>,
    pub prefix: Option<Prefix>,
    pub session_node: Option<String>,
    /// `Some(None)` is an explicit null: never ask Salt.
    #[serde(deserialize_with = "present")]
    pub salt_config_dir: Option<Option<PathBuf>>,
    pub salt_call: Option<PathBuf>,
    pub grains: Map<String, Value>,
    pub grains_file: Option<PathBuf>,
    #[serde(deserialize_with = "present")]
    pub mine_functions: Option<BTreeMap<FunctionName, OwnSpelling>>,
    pub interval: Option<Period>,
    pub timeout: Option<Period>,
    pub schedule: BTreeMap<FunctionName, PaceSection>,
    /// Left blank, this keeps the defaults: only `[]` turns the filter off.
    pub secret_grains: Option<Vec<String>>,
    pub public_grains: Vec<String>,
    pub require_grains: Vec<String>,
    pub ignore_interfaces: Vec<String>,
    pub remember: Option<bool>,
    pub ready: Option<ready::Settings>,
    pub consul: Settings,
}

impl AgentFile {
    pub fn load(named: Option<&Path>) -> Result<Self, Error> {
        let path = named.unwrap_or(Path::new(DEFAULT_PATH));
        let mut file: Self = match consul_mine_yaml::load(path) {
            Err(error) if error.is_not_found() && named.is_none() => Self::default(),
            loaded => loaded?,
        };
        // A program named without a slash is looked for on PATH.
        let program = file.salt_call.as_mut().filter(|program| program.components().count() > 1);
        let salt_dir = file.salt_config_dir.as_mut().and_then(Option::as_mut);
        let Settings { token_file, ca_file, ca_path, client_cert, client_key, .. } = &mut file.consul;
        let files = [&mut file.grains_file, token_file, ca_file, ca_path, client_cert, client_key]
            .map(Option::as_mut);
        for relative in files.into_iter().chain([program, salt_dir]).flatten() {
            *relative = path.with_file_name("").join(&relative);
        }
        Ok(file)
    }
}

/// Tells a key that is there but empty from one that is absent.
fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PaceSection {
    pub interval: Option<Period>,
    pub timeout: Option<Period>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Ttl(pub Duration);

impl TryFrom<String> for Ttl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_ttl(&text).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_period(&text).map(Self)
    }
}
