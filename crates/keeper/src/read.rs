//! Reads the fleet, and a folder again only when it has changed.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::{Error, Kv, MAX_TXN_OPS, Read};
use consul_mine_layout::{Column, HostId, Lasting, LastingFolder, Prefix};

use crate::fleet::{holder, read_manifest};
use crate::{Fleet, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Manifests,
    Notes,
    Evictions,
    Records,
    Unindexed,
}

/// The manifests come before the records. The other way round, a host that returned between the two reads
/// would seem to be down with its new manifest.
const READING_ORDER: [Part; 5] =
    [Part::Manifests, Part::Notes, Part::Evictions, Part::Records, Part::Unindexed];

#[derive(Debug, Default)]
pub(crate) struct Reading {
    pub fleet: Fleet,
    /// The index of the latest write to KV before the fleet was read.
    pub index: Option<u64>,
    part_indexes: BTreeMap<Part, u64>,
}

impl Reading {
    /// While nothing in KV changes, this reads one key. A failure loses the reading, so that nobody acts on
    /// half of one.
    pub async fn refreshed(mut self, kv: &impl Kv, prefix: &Prefix) -> Result<Self, Error> {
        let index = kv.probe(&Part::Records.folder(prefix)).await?;
        if self.index == Some(index) {
            return Ok(self);
        }
        for part in READING_ORDER {
            let folder = part.folder(prefix);
            let folder_index = kv.folder_index(&folder).await?;
            if self.part_indexes.insert(part, folder_index) == Some(folder_index) {
                continue;
            }
            // A folder that the token may not read would look empty.
            kv.probe(&folder).await?;
            part.clear(&mut self.fleet);
            kv.complete_snapshot(&[Read::Tree(folder)], |entry| self.fleet.add(prefix, &entry)).await?;
        }
        self.index = Some(index);
        Ok(self)
    }
}

pub async fn read_fleet(kv: &impl Kv, prefix: &Prefix) -> Result<Fleet, Error> {
    Ok(Reading::default().refreshed(kv, prefix).await?.fleet)
}

/// What one datacenter knows of these hosts. Those that it does not know are left out.
pub async fn traces(
    kv: &impl Kv,
    prefix: &Prefix,
    ids: &BTreeSet<HostId>,
) -> Result<BTreeMap<HostId, Trace>, Error> {
    let keys = ids.iter().flat_map(|id| {
        let lasting = [Lasting::Manifest, Lasting::Eviction].map(|key| prefix.lasting_key(&key, id));
        lasting.into_iter().chain([prefix.key(&Column::Hosts, id)])
    });
    let keys: Vec<_> = keys.collect();
    kv.check_readable(&keys).await?;
    let mut traces = BTreeMap::<HostId, Trace>::new();
    for keys in keys.chunks(MAX_TXN_OPS) {
        let reads: Vec<_> = keys.iter().cloned().map(Read::Key).collect();
        let reading = kv.complete_snapshot(&reads, |entry| {
            match (prefix.parse_key(&entry.key), prefix.parse_lasting_key(&entry.key)) {
                (Some((_, id)), _) if holder(&entry).is_some() => {
                    traces.entry(id).or_default().is_live = true
                }
                (_, Some((Lasting::Eviction, id))) => _ = traces.entry(id).or_default(),
                (_, Some((_, id))) => {
                    traces.entry(id).or_default().machine =
                        read_manifest(&entry).map(|manifest| manifest.machine);
                }
                _ => {}
            }
        });
        reading.await?;
    }
    Ok(traces)
}

impl Part {
    fn folder(self, prefix: &Prefix) -> String {
        match self {
            Self::Manifests => prefix.lasting_folder(LastingFolder::Manifests),
            Self::Notes => prefix.lasting_folder(LastingFolder::Down),
            Self::Evictions => prefix.lasting_folder(LastingFolder::Evicted),
            Self::Records => prefix.folder(&Column::Hosts),
            Self::Unindexed => prefix.folder(&Column::Unindexed),
        }
    }

    fn clear(self, fleet: &mut Fleet) {
        match self {
            Self::Manifests => fleet.manifests.clear(),
            Self::Notes => fleet.notes.clear(),
            Self::Evictions => fleet.evictions.clear(),
            Self::Records => (fleet.live, fleet.published_paths) = Default::default(),
            Self::Unindexed => fleet.unindexed.clear(),
        }
    }
}
