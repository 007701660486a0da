//! The value of `manifests/<id>`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::record::parse_versioned;
use crate::{Column, FunctionHealth, FunctionName};

/// What is known of a host without its record, and which of its copies count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u64,
    /// The version of the agent.
    pub agent: String,
    /// The session that wrote it, so that every return of the host changes the manifest.
    pub session: String,
    /// Tells a host that was rebuilt from one that rebooted.
    pub machine: String,
    pub functions: BTreeMap<FunctionName, FunctionHealth>,
    /// The column of each copy that counts.
    pub copies: Vec<String>,
    /// The fact of each hint that the host may have. A hint is named here no later than it is written.
    pub hints: Vec<String>,
    /// The `a:b` paths that the secret filter took out of the grains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withheld_grains: Vec<String>,
    /// When the agent withdrew, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<u64>,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        parse_versioned(bytes)
    }

    /// Whether the copy of this column counts.
    pub fn names(&self, column: &Column) -> bool {
        self.copies.contains(&column.to_string())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a manifest has only text keys")
    }
}
