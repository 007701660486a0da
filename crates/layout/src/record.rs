//! The value of `hosts/<id>`.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Column, FORMAT, FunctionName};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRecord {
    pub format: u64,
    /// The version of the agent.
    pub agent: String,
    pub functions: BTreeMap<FunctionName, FunctionHealth>,
    /// The column of every other key that the host's session may hold. Consul cannot list keys by
    /// session, so a key is named here no later than it is written.
    pub keys: Vec<String>,
    /// Raised after a write with an unknown outcome. That moves the record's index, on which the
    /// write depended, so it can no longer land late.
    pub fence: u64,
    /// Set while the host holds its id and serves nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub out: Option<Out>,
    /// The functions that a failing readiness check holds back, while the rest of the host is served.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unready_functions: BTreeSet<FunctionName>,
    /// The `a:b` paths that were taken out of the grains, as secret or as private.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld_grains: Vec<String>,
    /// Those of them that are merely not listed in `public_grains`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub private_grains: Vec<String>,
    /// The address of the host's default route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Salt's mine holds no name of this host that its agent does not know.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub settled: bool,
    /// Names that the host has deleted, and that Salt's mine may still hold.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub deleted: BTreeSet<FunctionName>,
    /// Names whose values only stand in until the minion reports. Salt's mine may have others.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub provisional: BTreeSet<FunctionName>,
    #[serde(default, skip_serializing_if = "NoLongerPublished::is_empty")]
    pub no_longer_published: NoLongerPublished,
    /// When the host last came into default answers, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub up_since: Option<u64>,
    /// Set, with `unindexed`, in the middle of a change that takes several transactions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial: Option<Partial>,
}

/// What a host published before an upgrade, and publishes again only after a step by its operator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NoLongerPublished {
    pub functions: Vec<String>,
    /// Top-level names.
    pub grains: Vec<String>,
}

impl NoLongerPublished {
    pub fn is_empty(&self) -> bool {
        self.functions.is_empty() && self.grains.is_empty()
    }
}

/// Why a host's live keys are not whole at the moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Partial {
    /// It was not served before, so it is not served yet.
    Joining,
    /// It was served and will be whole in a moment, unless its agent has died.
    Changing,
}

/// Why a live host is out of default answers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Out {
    pub state: OutState,
    /// Seconds since 1970.
    pub since: u64,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutState {
    Drained,
    Unready,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionHealth {
    /// Seconds since 1970. The cause stays on the host, since a command's error may hold anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<u64>,
    /// The token may not write the function's key. `failing_since` is then set too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub denied: bool,
}

impl HostRecord {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        parse_versioned(bytes)
    }

    /// Whether the host has a value for a function, rather than only a failure.
    pub fn publishes(&self, name: &FunctionName) -> bool {
        [Column::Data(name.clone()), Column::Restricted(name.clone())]
            .iter()
            .any(|column| self.keys.contains(&column.to_string()))
    }

    /// Whether only Salt's mine can tell if the host serves a value of this name.
    pub fn master_may_have(&self, name: &FunctionName) -> bool {
        let is_known = self.functions.contains_key(name) || self.deleted.contains(name);
        let is_served = self.out.is_none() && !self.unready_functions.contains(name);
        is_served && !self.settled && (!is_known || self.provisional.contains(name))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record has only text keys")
    }
}

/// Reads a value that states its own format.
pub(crate) fn parse_versioned<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Version {
        format: u64,
    }
    match serde_json::from_slice(bytes) {
        Ok(Version { format }) if format > FORMAT => {
            Err(format!("it is in format {format}, newer than this program's {FORMAT}; upgrade consul-mine"))
        }
        _ => serde_json::from_slice(bytes).map_err(|error| format!("it is corrupt: {error}")),
    }
}
