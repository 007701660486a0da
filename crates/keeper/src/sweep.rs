//! Finds and deletes leftovers: copies and hints that no manifest names, and the nodes of hosts that are gone.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::{Error, Kv, MAX_TXN_OPS, Read};
use consul_mine_layout::escape::{initials, unescape};
use consul_mine_layout::{HostId, Lasting, LastingFolder, Manifest, OWN_NODE_START, Prefix, own_node};

use crate::fleet::read_manifest;
use crate::writes::{HostKeys, is_one_hosts_fault};
use crate::{Fleet, read_fleet};

/// Deletes the leftovers, and says how that went for each host that had any.
pub(crate) async fn sweep(
    kv: &impl Kv,
    prefix: &Prefix,
    fleet: &Fleet,
) -> Result<BTreeMap<HostId, Result<(), Error>>, Error> {
    let mut swept = BTreeMap::new();
    for (id, keys) in unnamed_keys(kv, prefix, fleet).await? {
        for transaction in (HostKeys { prefix, id: &id }).sweep(fleet.manifest_index(&id), keys) {
            match transaction.apply(kv).await {
                Ok(false) => break,
                Ok(true) => _ = swept.entry(id.clone()).or_insert(Ok(())),
                Err(error) if is_one_hosts_fault(&error) => _ = swept.insert(id.clone(), Err(error)),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(swept)
}

/// The hosts that have a catalog node of their own, and are neither live nor remembered.
pub(crate) async fn unknown_hosts_with_nodes(kv: &impl Kv, fleet: &Fleet) -> Result<BTreeSet<HostId>, Error> {
    let names = kv.node_names().await?;
    let ids = names.iter().filter_map(|name| unescape(name.strip_prefix(OWN_NODE_START)?)?.parse().ok());
    Ok(ids.filter(|id| !fleet.live.contains_key(id) && !fleet.manifests.contains_key(id)).collect())
}

/// Removes the nodes of hosts that this mine no longer knows, and returns whose. That ends a node's sessions, so it
/// stays if it has any but the one that held the host's copies: the host may be starting, or be in another mine.
pub(crate) async fn remove_nodes(
    kv: &impl Kv,
    prefix: &Prefix,
    ids: &BTreeSet<HostId>,
) -> Result<Vec<HostId>, Error> {
    let mut idle: BTreeMap<_, _> = ids.iter().map(|id| (own_node(id).to_lowercase(), id)).collect();
    if !idle.is_empty() {
        for session in kv.sessions().await? {
            let node = session.node.to_lowercase();
            if idle.get(&node).is_some_and(|id| session.name != prefix.copies_session_name(id)) {
                idle.remove(&node);
            }
        }
    }
    let mut removed = Vec::new();
    for id in idle.into_values() {
        match kv.deregister_node(&own_node(id)).await {
            Ok(()) => removed.push(id.clone()),
            // Nothing depends on it, and a keeper's token may be older than that rule.
            Err(Error::Denied { .. }) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(removed)
}

/// The keys that no reader uses, by host. An outdated manifest stands for its copies too.
pub async fn find_leftovers(
    kv: &impl Kv,
    prefix: &Prefix,
    fleet: &Fleet,
) -> Result<BTreeMap<HostId, Vec<String>>, Error> {
    let mut leftovers = unnamed_keys(kv, prefix, fleet).await?;
    for id in fleet.manifests.keys().filter(|id| fleet.is_outdated(id)) {
        leftovers.insert(id.clone(), vec![prefix.lasting_key(&Lasting::Manifest, id)]);
    }
    // The keys of a host that came or went during the reads only seem to be left over.
    if !leftovers.is_empty() {
        let later = read_fleet(kv, prefix).await?;
        leftovers.retain(|id, _| fleet.manifest_index(id) == later.manifest_index(id));
    }
    Ok(leftovers)
}

/// A live host with a manifest looks after its own keys, so none of those is among these.
async fn unnamed_keys(
    kv: &impl Kv,
    prefix: &Prefix,
    fleet: &Fleet,
) -> Result<BTreeMap<HostId, Vec<String>>, Error> {
    let away = manifests_of_hosts_away(kv, prefix, fleet).await?;
    let mut unnamed = BTreeMap::<_, Vec<_>>::new();
    for start in listings(kv, prefix).await? {
        for key in list(kv, start).await? {
            let Some((lasting, id)) = prefix.parse_lasting_key(&key) else { continue };
            if !fleet.manifests.contains_key(&id) || away.get(&id).is_some_and(|own| disowns(own, &lasting)) {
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

async fn listings(kv: &impl Kv, prefix: &Prefix) -> Result<Vec<String>, Error> {
    let [copies, unhinted, hints] = [LastingFolder::Copies, LastingFolder::Unhinted, LastingFolder::Hints]
        .map(|it| prefix.lasting_folder(it));
    for folder in [&copies, &unhinted, &hints] {
        kv.probe(folder).await?;
    }
    // A fleet has dozens of hints for each host, and listing them in parts spares both Consul's memory and ours.
    let hints = initials().map(|first| format!("{hints}{first}"));
    Ok([copies, unhinted].into_iter().chain(hints).collect())
}

async fn list(kv: &impl Kv, start: String) -> Result<Vec<String>, Error> {
    if !start.ends_with("/.") {
        return kv.keys(&start).await;
    }
    // A URL would drop the dot, and so list the whole folder.
    let mut keys = Vec::new();
    kv.complete_snapshot(&[Read::Tree(start)], |entry| keys.push(entry.key.into_owned())).await?;
    Ok(keys)
}

async fn manifests_of_hosts_away(
    kv: &impl Kv,
    prefix: &Prefix,
    fleet: &Fleet,
) -> Result<BTreeMap<HostId, Manifest>, Error> {
    let away = fleet.manifests.keys().filter(|id| !fleet.live.contains_key(*id));
    let reads: Vec<_> = away.map(|id| Read::Key(prefix.lasting_key(&Lasting::Manifest, id))).collect();
    let mut manifests = BTreeMap::new();
    for reads in reads.chunks(MAX_TXN_OPS) {
        let reading = kv.complete_snapshot(reads, |entry| {
            if let (Some((_, id)), Some(manifest)) =
                (prefix.parse_lasting_key(&entry.key), read_manifest(&entry))
                && fleet.manifest_index(&id) == Some(entry.modify_index)
            {
                manifests.insert(id, manifest);
            }
        });
        reading.await?;
    }
    Ok(manifests)
}
