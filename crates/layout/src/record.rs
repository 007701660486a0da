//! The value of `hosts/<id>`.

use std::collections::BTreeMap;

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
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionHealth {
    /// Seconds since 1970. The cause stays on the host, since a command's error may hold anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<u64>,
}

impl HostRecord {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        match serde_json::from_slice(bytes) {
            Ok(Version { format }) if format > FORMAT => Err(format!(
                "it is in format {format}, newer than this program's {FORMAT}; upgrade consul-mine"
            )),
            _ => serde_json::from_slice(bytes).map_err(|error| format!("it is corrupt: {error}")),
        }
    }

    /// Whether the host has a value for a function, rather than only a failure.
    pub fn publishes(&self, name: &FunctionName) -> bool {
        [Column::Data(name.clone()), Column::Restricted(name.clone())]
            .iter()
            .any(|column| self.keys.contains(&column.to_string()))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record has only text keys")
    }
}
