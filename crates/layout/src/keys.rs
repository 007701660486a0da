//! Where things are. A host's key is the prefix, a folder, and the host's escaped id.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::escape::{escape, unescape};
use crate::{FunctionName, HostId, NameError};

/// The folder in Consul that holds one mine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Prefix(String);

/// A folder with at most one key for each host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Column {
    Hosts,
    Grains,
    Unindexed,
    /// Under `index/`: an escaped grain path, a slash and an escaped value.
    Index(String),
    Data(FunctionName),
    Restricted(FunctionName),
}

impl Prefix {
    /// The whole mine, with its closing slash.
    pub fn root(&self) -> String {
        format!("{self}/")
    }

    /// A column's folder, with its closing slash.
    pub fn folder(&self, column: &Column) -> String {
        format!("{self}/{column}/")
    }

    pub fn key(&self, column: &Column, id: &HostId) -> String {
        self.folder(column) + &escape(id.as_str())
    }

    /// The reverse of [`Self::key`].
    pub fn parse_key(&self, key: &str) -> Option<(Column, HostId)> {
        let (column, id) = key.strip_prefix(&self.0)?.strip_prefix('/')?.rsplit_once('/')?;
        Some((Column::parse(column)?, unescape(id)?.parse().ok()?))
    }
}

impl Default for Prefix {
    fn default() -> Self {
        Self("mine".into())
    }
}

impl FromStr for Prefix {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let text = text.trim_matches('/');
        if text.split('/').all(|segment| escape(segment) == segment) {
            return Ok(Self(text.to_owned()));
        }
        let problem = "must be names of letters, digits, `_`, `-` and single dots, joined by `/`";
        Err(NameError { what: "the prefix", problem })
    }
}

impl TryFrom<String> for Prefix {
    type Error = NameError;

    fn try_from(text: String) -> Result<Self, NameError> {
        text.parse()
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Column {
    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Option<Self> {
        let function = |segment| unescape(segment)?.parse().ok();
        Some(match text.split_once('/') {
            None if text == "hosts" => Self::Hosts,
            None if text == "grains" => Self::Grains,
            None if text == "unindexed" => Self::Unindexed,
            Some(("index", fact)) if fact.matches('/').count() == 1 => Self::Index(fact.to_owned()),
            Some(("data", name)) => Self::Data(function(name)?),
            Some(("restricted", name)) => Self::Restricted(function(name)?),
            _ => return None,
        })
    }

    /// Whether its keys decide which targets a host matches.
    pub fn is_for_matching(&self) -> bool {
        matches!(self, Self::Grains | Self::Unindexed | Self::Index(_))
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hosts => f.write_str("hosts"),
            Self::Grains => f.write_str("grains"),
            Self::Unindexed => f.write_str("unindexed"),
            Self::Index(fact) => write!(f, "index/{fact}"),
            Self::Data(name) => write!(f, "data/{}", escape(name.as_str())),
            Self::Restricted(name) => write!(f, "restricted/{}", escape(name.as_str())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_round_trip() {
        let prefix: Prefix = "/team/mine/".parse().unwrap();
        let id: HostId = "a/ü".parse().unwrap();
        for (column, folder) in [
            (Column::Hosts, "hosts"),
            (Column::Grains, "grains"),
            (Column::Unindexed, "unindexed"),
            (Column::Index("role/web".into()), "index/role/web"),
            (Column::Data("my key".parse().unwrap()), "data/my=20key"),
            (Column::Restricted("f".parse().unwrap()), "restricted/f"),
        ] {
            let key = prefix.key(&column, &id);
            assert_eq!(key, format!("team/mine/{folder}/a=2F=C3=BC"));
            assert_eq!(prefix.parse_key(&key), Some((column, id.clone())));
        }
    }

    #[test]
    fn refuses_a_prefix_that_a_url_would_change() {
        for text in ["", "a//b", "a/../b", "a b", "a?b"] {
            assert!(text.parse::<Prefix>().is_err(), "{text}");
        }
    }
}
