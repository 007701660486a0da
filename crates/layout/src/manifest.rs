//! The value of `manifests/<id>`.

use std::collections::{BTreeMap, BTreeSet};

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
    /// The copied grains and values are from before and after a change that takes several transactions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// When the agent withdrew, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<u64>,
}

/// How long a host's manifest, copies and hints outlast it, which depends on who holds them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remember {
    /// The host's own session.
    Never,
    /// A second session with a TTL of 24 h, which Consul ends after twice that.
    #[default]
    TwoDays,
    /// No session, so they stay until the host is forgotten.
    Always,
}

/// From the option `remember`.
impl From<Option<bool>> for Remember {
    fn from(option: Option<bool>) -> Self {
        match option {
            Some(false) => Self::Never,
            None => Self::TwoDays,
            Some(true) => Self::Always,
        }
    }
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        parse_versioned(bytes)
    }

    /// Whether the copy of this column counts.
    pub fn names(&self, column: &Column) -> bool {
        self.copies.contains(&column.to_string())
    }

    /// `holder` is the session that holds the manifest's key.
    pub fn remember(&self, holder: Option<&str>) -> Remember {
        match holder {
            None => Remember::Always,
            Some(holder) if holder == self.session => Remember::Never,
            Some(_) => Remember::TwoDays,
        }
    }

    /// Whether only Salt's mine can tell if the host has a value of this name.
    pub fn master_may_have(&self, name: &FunctionName) -> bool {
        let is_known = self.functions.contains_key(name) || self.deleted.contains(name);
        !self.settled && (!is_known || self.provisional.contains(name))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a manifest has only text keys")
    }
}
