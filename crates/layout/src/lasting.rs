//! Where the keys are that can outlive a host's session.

use std::fmt;

use crate::escape::{escape, unescape};
use crate::{Column, HostId, Prefix};

/// One such key of a host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lasting {
    /// Holds a [`crate::Manifest`].
    Manifest,
    /// A copy of the host's grains, of a value, or of the marker of a restricted one.
    Copy(Column),
    /// The fact of a [`Column::Index`]. The copied grains may have it.
    Hint(String),
    /// The host's hints may be incomplete.
    Unhinted,
    /// Holds a [`crate::DownNote`].
    DownNote,
    /// Holds an [`crate::Eviction`].
    Eviction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LastingFolder {
    Manifests,
    Copies,
    Hints,
    Unhinted,
    Down,
    Evicted,
}

impl LastingFolder {
    pub const ALL: [Self; 6] =
        [Self::Manifests, Self::Copies, Self::Hints, Self::Unhinted, Self::Down, Self::Evicted];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|folder| folder.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Manifests => "manifests",
            Self::Copies => "copies",
            Self::Hints => "hints",
            Self::Unhinted => "unhinted",
            Self::Down => "down",
            Self::Evicted => "evicted",
        }
    }
}

impl fmt::Display for LastingFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Lasting {
    pub fn folder(&self) -> LastingFolder {
        match self {
            Self::Manifest => LastingFolder::Manifests,
            Self::Copy(_) => LastingFolder::Copies,
            Self::Hint(_) => LastingFolder::Hints,
            Self::Unhinted => LastingFolder::Unhinted,
            Self::DownNote => LastingFolder::Down,
            Self::Eviction => LastingFolder::Evicted,
        }
    }
}

impl Prefix {
    /// With its closing slash.
    pub fn lasting_folder(&self, folder: LastingFolder) -> String {
        format!("{self}/{folder}/")
    }

    /// The folder of all copies of one host, which one ACL rule covers. With its closing slash.
    pub fn copies_folder(&self, id: &HostId) -> String {
        format!("{}{}/", self.lasting_folder(LastingFolder::Copies), escape(id.as_str()))
    }

    pub fn lasting_key(&self, key: &Lasting, id: &HostId) -> String {
        let folder = self.lasting_folder(key.folder());
        match key {
            Lasting::Copy(column) => format!("{}{column}", self.copies_folder(id)),
            Lasting::Hint(fact) => format!("{folder}{fact}/{}", escape(id.as_str())),
            _ => folder + &escape(id.as_str()),
        }
    }

    /// The reverse of [`Self::lasting_key`].
    pub fn parse_lasting_key(&self, key: &str) -> Option<(Lasting, HostId)> {
        let (folder, rest) = key.strip_prefix(&self.root())?.split_once('/')?;
        let (key, id) = match LastingFolder::parse(folder)? {
            LastingFolder::Manifests => (Lasting::Manifest, rest),
            LastingFolder::Unhinted => (Lasting::Unhinted, rest),
            LastingFolder::Down => (Lasting::DownNote, rest),
            LastingFolder::Evicted => (Lasting::Eviction, rest),
            LastingFolder::Copies => {
                let (id, column) = rest.split_once('/')?;
                (Lasting::Copy(Column::parse(column)?), id)
            }
            LastingFolder::Hints => {
                let (fact, id) = rest.rsplit_once('/')?;
                (Lasting::Hint(fact.to_owned()), id)
            }
        };
        Some((key, unescape(id)?.parse().ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_round_trip() {
        let (prefix, id) = (Prefix::default(), "a/b".parse::<HostId>().unwrap());
        for (lasting, key) in [
            (Lasting::Manifest, "mine/manifests/a=2Fb"),
            (Lasting::Copy(Column::Grains), "mine/copies/a=2Fb/grains"),
            (Lasting::Copy(Column::Data("f".parse().unwrap())), "mine/copies/a=2Fb/data/f"),
            (Lasting::Hint("role/web".into()), "mine/hints/role/web/a=2Fb"),
            (Lasting::Unhinted, "mine/unhinted/a=2Fb"),
            (Lasting::DownNote, "mine/down/a=2Fb"),
            (Lasting::Eviction, "mine/evicted/a=2Fb"),
        ] {
            assert_eq!(prefix.lasting_key(&lasting, &id), key);
            assert_eq!(prefix.parse_lasting_key(key), Some((lasting, id.clone())));
            assert_eq!(prefix.parse_key(key), None);
        }
    }
}
