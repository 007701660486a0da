//! Finds the matching hosts of which Salt's mine may hold a value that Consul lacks.
//!
//! On a settled fleet that costs two listings, side by side.

use std::collections::BTreeSet;

use consul_mine_client::{Kv, Read};
use consul_mine_layout::escape::escape;
use consul_mine_layout::{Folder, LastingFolder};
use futures_util::future::try_join4;

use super::groups;
use super::requests::{Requests, unless_denied};
use crate::answer::Found;
use crate::error::Error;
use crate::plan::Plan;
use crate::query::{Query, Want};

/// The escaped ids of the hosts that have no key to say that they are settled. A host that is down never has one.
pub async fn candidates(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
) -> Result<BTreeSet<String>, Error> {
    if !plan.query.want.for_salt {
        return Ok(BTreeSet::new());
    }
    let [records, settled] = [Folder::Hosts, Folder::Settled].map(|folder| plan.prefix.live_folder(folder));
    let manifests = plan.prefix.lasting_folder(LastingFolder::Manifests);
    let names = async |folder| names(requests, folder, plan.scope.common_prefix()).await;
    let remembered = async { if plan.reads_copies() { names(&manifests).await } else { Ok(Vec::new()) } };
    let check = requests.check_readable([records.clone()]);
    let (live, settled, remembered, ()) =
        try_join4(names(&records), names(&settled), remembered, check).await?;
    Ok(live.into_iter().chain(remembered).filter(|id| settled.binary_search(id).is_err()).collect())
}

/// For a token that may read a folder and not list it, the keys are read whole.
async fn names(
    requests: &Requests<'_, impl Kv>,
    folder: &str,
    id_prefix: &str,
) -> Result<Vec<String>, Error> {
    if let Some(names) = unless_denied(requests.names(folder, id_prefix).await)? {
        return Ok(names);
    }
    let (all, mut names) = ([Read::Tree([folder, id_prefix].concat())], Vec::new());
    requests.entries(&all, |entry| names.extend(entry.key.strip_prefix(folder).map(str::to_owned))).await?;
    Ok(names)
}

/// Reads the candidates again, with their records.
pub async fn add(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    candidates: BTreeSet<String>,
    mut found: Found,
) -> Result<Found, Error> {
    if candidates.is_empty() {
        return Ok(found);
    }
    let query = Query { want: Want { records: true, ..plan.query.want.clone() }, ..plan.query.clone() };
    found.keep_hosts(|id| !candidates.contains(&escape(id.as_str())));
    found.append(groups::read_hosts(requests, &plan.with_query(&query), candidates).await?);
    Ok(found.sorted())
}
