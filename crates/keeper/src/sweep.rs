//! Finds and deletes leftovers: copies and hints that no manifest names.

use std::collections::BTreeMap;

use consul_mine_client::{Error, MAX_TXN_OPS, Read};
use consul_mine_layout::{HostId, Lasting, LastingFolder, Manifest, Prefix};

use crate::census::read_manifest;
use crate::change::HostKeys;
use crate::{Census, Store};

/// What an escaped grain path can start with. A fleet has dozens of hints for each host, and listing them
/// in parts spares both Consul's memory and ours.
const FIRST_CHARACTERS: &str = "-.0123456789=ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz";

/// Deletes the leftovers, and returns the hosts that had any.
pub(crate) async fn sweep(
    store: &impl Store,
    prefix: &Prefix,
    census: &Census,
) -> Result<Vec<HostId>, Error> {
    let mut swept = Vec::new();
    for (id, keys) in unnamed_keys(store, prefix, census).await? {
        let mut deleted = false;
        for change in (HostKeys { prefix, id: &id }).sweep(census.manifest_index(&id), &keys) {
            deleted |= change.apply(store).await?;
        }
        if deleted {
            swept.push(id);
        }
    }
    Ok(swept)
}

/// The keys that no reader uses, by host. An outdated manifest stands for its copies too.
pub async fn find_leftovers(
    store: &impl Store,
    prefix: &Prefix,
) -> Result<BTreeMap<HostId, Vec<String>>, Error> {
    let census = Census::take(store, prefix).await?;
    let mut leftovers = unnamed_keys(store, prefix, &census).await?;
    for id in census.manifests.keys().filter(|id| census.is_outdated(id)) {
        leftovers.insert(id.clone(), vec![prefix.lasting_key(&Lasting::Manifest, id)]);
    }
    // The keys of a host that came or went during the reads only seem to be left over.
    if !leftovers.is_empty() {
        let later = Census::take(store, prefix).await?;
        leftovers.retain(|id, _| census.manifest_index(id) == later.manifest_index(id));
    }
    Ok(leftovers)
}

/// A live host with a manifest looks after its own keys, so none of those is among these.
async fn unnamed_keys(
    store: &impl Store,
    prefix: &Prefix,
    census: &Census,
) -> Result<BTreeMap<HostId, Vec<String>>, Error> {
    let away = manifests_of_hosts_away(store, prefix, census).await?;
    let mut unnamed = BTreeMap::<_, Vec<_>>::new();
    for start in listings(store, prefix).await? {
        for key in list(store, start).await? {
            let Some((lasting, id)) = prefix.parse_lasting_key(&key) else { continue };
            if !census.manifests.contains_key(&id) || away.get(&id).is_some_and(|own| disowns(own, &lasting))
            {
                unnamed.entry(id).or_default().push(key);
            }
        }
    }
    Ok(unnamed)
}

fn disowns(manifest: &Manifest, key: &Lasting) -> bool {
    match key {
        Lasting::Copy(column) => !manifest.names(column),
        Lasting::Hint(fact) => !manifest.hints.contains(fact),
        _ => false,
    }
}

async fn listings(store: &impl Store, prefix: &Prefix) -> Result<Vec<String>, Error> {
    let [copies, unhinted, hints] = [LastingFolder::Copies, LastingFolder::Unhinted, LastingFolder::Hints]
        .map(|it| prefix.lasting_folder(it));
    for folder in [&copies, &unhinted, &hints] {
        store.probe(folder).await?;
    }
    let hints = FIRST_CHARACTERS.chars().map(|first| format!("{hints}{first}"));
    Ok([copies, unhinted].into_iter().chain(hints).collect())
}

async fn list(store: &impl Store, start: String) -> Result<Vec<String>, Error> {
    if !start.ends_with("/.") {
        return store.keys(&start).await;
    }
    // A URL would drop the dot, and so list the whole folder.
    let mut keys = Vec::new();
    store.snapshot(&[Read::Tree(start)], |entry| keys.push(entry.key.into_owned())).await?;
    Ok(keys)
}

async fn manifests_of_hosts_away(
    store: &impl Store,
    prefix: &Prefix,
    census: &Census,
) -> Result<BTreeMap<HostId, Manifest>, Error> {
    let away = census.manifests.keys().filter(|id| !census.live.contains_key(*id));
    let reads: Vec<_> = away.map(|id| Read::Key(prefix.lasting_key(&Lasting::Manifest, id))).collect();
    let mut manifests = BTreeMap::new();
    for reads in reads.chunks(MAX_TXN_OPS) {
        let reading = store.snapshot(reads, |entry| {
            if let (Some((_, id)), Some(manifest)) =
                (prefix.parse_lasting_key(&entry.key), read_manifest(&entry))
                && census.manifest_index(&id) == Some(entry.modify_index)
            {
                manifests.insert(id, manifest);
            }
        });
        reading.await?;
    }
    Ok(manifests)
}
