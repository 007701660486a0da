//! Finds the hosts that may match a query by their copies, and those that are evicted.

use std::collections::BTreeMap;

use consul_mine_client::{Kv, Read};
use consul_mine_layout::{Eviction, HostId, Lasting, LastingFolder};
use futures_util::future::try_join4;

use super::requests::{Requests, folders_of};
use crate::answer::TableBuilder;
use crate::error::Error;
use crate::plan::scope::Scope;
use crate::plan::{Parts, Plan, Strategy};

pub struct Candidates {
    /// Escaped and sorted. Most of these hosts are up.
    pub ids: Vec<String>,
    pub evicted: BTreeMap<HostId, Eviction>,
}

pub async fn find(requests: &Requests<'_, impl Kv>, plan: &Plan<'_>) -> Result<Candidates, Error> {
    // Hints find the hosts that the index would. The others are listed.
    let (hints, listed) = match plan.strategy() {
        Strategy::Index { keyless, .. } if keyless != plan.scope => (plan.hint_reads(), keyless),
        _ => (Vec::new(), plan.scope.clone()),
    };
    let mut folders = vec![LastingFolder::Manifests, LastingFolder::Copies, LastingFolder::Evicted];
    if plan.query.want.records {
        folders.push(LastingFolder::Down);
    }
    let folders = folders.into_iter().map(|folder| plan.prefix.lasting_folder(folder));
    let (mut ids, listed, evicted, ()) = try_join4(
        by_hints(requests, plan, &hints),
        by_listing(requests, plan, &listed),
        evictions(requests, plan),
        requests.check_readable(folders.chain(folders_of(&hints))),
    )
    .await?;
    ids.extend(listed);
    ids.sort();
    ids.dedup();
    Ok(Candidates { ids, evicted })
}

/// A hint may be out of date, so only the lack of one proves anything.
async fn by_hints(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    reads: &[Read],
) -> Result<Vec<String>, Error> {
    let mut ids = Vec::new();
    for (id, row) in requests.table(reads.to_vec(), TableBuilder::new(plan, Parts::default(), None)).await? {
        if plan.verdict(&id, |search| row.index.verdict(search).filter(|has_hint| !has_hint)) != Ok(false) {
            ids.push(id.into());
        }
    }
    Ok(ids)
}

async fn by_listing(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    scope: &Scope,
) -> Result<Vec<String>, Error> {
    if scope.names_few() {
        return Ok(scope.ids.iter().cloned().collect());
    }
    let (folder, id_prefix) = (plan.prefix.lasting_folder(LastingFolder::Manifests), scope.common_prefix());
    let mut ids = requests.list(&folder, id_prefix).await?;
    let is_all_in_scope = scope.prefixes.contains(id_prefix);
    if !is_all_in_scope {
        ids.retain(|id| scope.contains(id));
    }
    Ok(ids)
}

async fn evictions(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
) -> Result<BTreeMap<HostId, Eviction>, Error> {
    let marks = Read::Tree(plan.prefix.lasting_folder(LastingFolder::Evicted) + plan.scope.common_prefix());
    let mut evicted = BTreeMap::new();
    let found = requests.entries(std::slice::from_ref(&marks), |entry| {
        if let Some((Lasting::Eviction, id)) = plan.prefix.parse_lasting_key(&entry.key) {
            // The key alone evicts, whatever it holds.
            let eviction = entry.decode().ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
            evicted.insert(id, eviction.unwrap_or_default());
        }
    });
    found.await?;
    Ok(evicted)
}
