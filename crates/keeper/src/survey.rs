//! Keeps a [`Census`] current, and reads a folder again only when it has changed.

use std::collections::BTreeMap;

use consul_mine_client::{Error, Read};
use consul_mine_layout::{Column, LastingFolder, Prefix};

use crate::{Census, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Folder {
    Manifests,
    Sightings,
    Evictions,
    Records,
    Unindexed,
}

/// The manifests come before the records. The other way round, a host that returned between the two reads
/// would seem to be down with its new manifest.
const READING_ORDER: [Folder; 5] =
    [Folder::Manifests, Folder::Sightings, Folder::Evictions, Folder::Records, Folder::Unindexed];

#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub census: Census,
    /// The index of the latest write to KV before the census was read.
    pub index: Option<u64>,
    folder_indexes: BTreeMap<Folder, u64>,
}

impl Survey {
    /// While nothing in KV changes, this reads one key. A failure loses the survey, so that nobody acts on
    /// half of one.
    pub async fn refreshed(mut self, store: &impl Store, prefix: &Prefix) -> Result<Self, Error> {
        let index = store.probe(&Folder::Records.path(prefix)).await?;
        if self.index == Some(index) {
            return Ok(self);
        }
        for folder in READING_ORDER {
            let path = folder.path(prefix);
            let folder_index = store.folder_index(&path).await?;
            if self.folder_indexes.insert(folder, folder_index) == Some(folder_index) {
                continue;
            }
            // A folder that the token may not read would look empty.
            store.probe(&path).await?;
            folder.clear(&mut self.census);
            store.snapshot(&[Read::Tree(path)], |entry| self.census.add(prefix, &entry)).await?;
        }
        self.index = Some(index);
        Ok(self)
    }
}

impl Census {
    pub async fn take(store: &impl Store, prefix: &Prefix) -> Result<Self, Error> {
        Ok(Survey::default().refreshed(store, prefix).await?.census)
    }
}

impl Folder {
    fn path(self, prefix: &Prefix) -> String {
        match self {
            Self::Manifests => prefix.lasting_folder(LastingFolder::Manifests),
            Self::Sightings => prefix.lasting_folder(LastingFolder::Down),
            Self::Evictions => prefix.lasting_folder(LastingFolder::Evicted),
            Self::Records => prefix.folder(&Column::Hosts),
            Self::Unindexed => prefix.folder(&Column::Unindexed),
        }
    }

    fn clear(self, census: &mut Census) {
        match self {
            Self::Manifests => census.manifests.clear(),
            Self::Sightings => census.sightings.clear(),
            Self::Evictions => census.evictions.clear(),
            Self::Records => census.live.clear(),
            Self::Unindexed => census.unindexed.clear(),
        }
    }
}
