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
    /// The host's index keys do not count, and its record may say that it is [`crate::Partial`].
    Unindexed,
    /// Repeats [`crate::HostRecord::settled`], so that a listing finds the hosts that may not be.
    Settled,
    /// Holds a [`crate::refill::Return`], for a few seconds.
    Returned,
    /// Under `index/`: an escaped grain path, a slash and an escaped value.
    Index(String),
    Data(FunctionName),
    Restricted(FunctionName),
}

/// A top-level folder of live keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Folder {
    Hosts,
    Grains,
    Unindexed,
    Settled,
    Returned,
    Index,
    Data,
    Restricted,
}

impl Folder {
    pub const ALL: [Self; 8] = [
        Self::Hosts,
        Self::Grains,
        Self::Unindexed,
        Self::Settled,
        Self::Returned,
        Self::Index,
        Self::Data,
        Self::Restricted,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hosts => "hosts",
            Self::Grains => "grains",
            Self::Unindexed => "unindexed",
            Self::Settled => "settled",
            Self::Returned => "returned",
            Self::Index => "index",
            Self::Data => "data",
            Self::Restricted => "restricted",
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|folder| folder.name() == name)
    }
}

impl Prefix {
    /// With its closing slash.
    pub fn live_folder(&self, folder: Folder) -> String {
        format!("{self}/{}/", folder.name())
    }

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
        let (folder, rest) = text.split_once('/').map_or((text, None), |(folder, rest)| (folder, Some(rest)));
        Some(match (Folder::parse(folder)?, rest) {
            (Folder::Hosts, None) => Self::Hosts,
            (Folder::Grains, None) => Self::Grains,
            (Folder::Unindexed, None) => Self::Unindexed,
            (Folder::Settled, None) => Self::Settled,
            (Folder::Returned, None) => Self::Returned,
            (Folder::Index, Some(fact)) if fact.matches('/').count() == 1 => Self::Index(fact.to_owned()),
            (Folder::Data, Some(name)) => Self::Data(function(name)?),
            (Folder::Restricted, Some(name)) => Self::Restricted(function(name)?),
            _ => return None,
        })
    }

    pub fn folder(&self) -> Folder {
        match self {
            Self::Hosts => Folder::Hosts,
            Self::Grains => Folder::Grains,
            Self::Unindexed => Folder::Unindexed,
            Self::Settled => Folder::Settled,
            Self::Returned => Folder::Returned,
            Self::Index(_) => Folder::Index,
            Self::Data(_) => Folder::Data,
            Self::Restricted(_) => Folder::Restricted,
        }
    }
}

impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.folder().name())?;
        match self {
            Self::Index(fact) => write!(f, "/{fact}"),
            Self::Data(name) | Self::Restricted(name) => write!(f, "/{}", escape(name.as_str())),
            _ => Ok(()),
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
            (Column::Settled, "settled"),
            (Column::Returned, "returned"),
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
