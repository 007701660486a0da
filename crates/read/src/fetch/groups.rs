//! Reads any number of functions, and each host whole or not at all.
//!
//! One transaction reads a group of functions. With several groups, a host may die or change between two of them.
//! So all are read twice, and a host counts once two rounds in a row have found the same keys of it.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_client::Kv;
use consul_mine_layout::escape::escape;
use consul_mine_layout::{Column, Folder, HostId};
use futures_util::future::try_join;

use super::requests::{Requests, unless_denied};
use super::{candidates, live, remembered};
use crate::answer::Found;
use crate::error::Error;
use crate::plan::Plan;
use crate::plan::functions::{self, Function};
use crate::plan::scope::Scope;

/// From this many functions on, it is first asked which of them any host publishes. Consul walks all values to
/// say so, but a key that is missing costs a second request.
const MIN_FUNCTIONS_TO_LIST: usize = 8;
/// It does not pay for fewer keys than this.
const MIN_KEYS_TO_LIST: usize = 256;

type Groups<'a> = [Vec<Function<'a>>];

pub async fn read(requests: &Requests<'_, impl Kv>, plan: &Plan<'_>) -> Result<Found, Error> {
    let listing = if should_list_functions(plan) { list_functions(requests, plan).await? } else { None };
    let groups = functions::groups(plan.prefix, plan.query, listing.as_ref().map(|(_, folders)| folders));
    depend_on_empty_folders(requests, plan, &groups);
    let mut found = read_round(requests, plan, &groups).await?;
    let mut unsure = BTreeSet::new();
    if groups.len() > 1 {
        let earlier = std::mem::replace(&mut found, read_round(requests, plan, &groups).await?);
        unsure = earlier.ids_that_differ(&found);
    }
    if let Some((listed_at, _)) = listing {
        // Such a host may have brought a function that no host had at the listing.
        let changed = found.hosts.iter().filter(|(_, host)| host.changed_at > listed_at);
        unsure.extend(changed.map(|(id, _)| id.clone()));
    }
    if unsure.is_empty() { Ok(found) } else { read_again(requests, plan, found, unsure).await }
}

/// The same, of only the hosts with these escaped ids.
pub async fn read_hosts(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    mut ids: BTreeSet<String>,
) -> Result<Found, Error> {
    ids.retain(|id| plan.admits(id));
    if ids.is_empty() {
        return Ok(Found::default());
    }
    let plan = Plan { scope: Scope { ids, ..Scope::default() }, ..plan.clone() };
    let mut found = read(requests, &plan).await?;
    found.keep_hosts(|id| plan.scope.contains(&escape(id.as_str())));
    Ok(found)
}

/// Replaces the `unsure` hosts by what reads of all their functions agree on.
async fn read_again(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    mut found: Found,
    mut unsure: BTreeSet<HostId>,
) -> Result<Found, Error> {
    let groups = functions::groups(plan.prefix, plan.query, None);
    while !unsure.is_empty() {
        let scope = Scope { ids: unsure.iter().map(|id| escape(id.as_str())).collect(), ..Scope::default() };
        let plan = Plan { scope, ..plan.clone() };
        let mut latest = read_round(requests, &plan, &groups).await?;
        let mut changing = BTreeSet::new();
        if groups.len() > 1 {
            changing = latest.ids_that_differ(&read_round(requests, &plan, &groups).await?);
        }
        latest.keep_hosts(|id| unsure.contains(id));
        found.keep_hosts(|id| !unsure.contains(id));
        found.append(latest);
        unsure.retain(|id| changing.contains(id));
    }
    Ok(found.sorted())
}

async fn read_round(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    groups: &Groups<'_>,
) -> Result<Found, Error> {
    let mut found = Found::default();
    for group in groups {
        found.append(read_group(requests, &Plan { functions: group.clone(), ..plan.clone() }).await?);
    }
    Ok(found.sorted())
}

async fn read_group(requests: &Requests<'_, impl Kv>, plan: &Plan<'_>) -> Result<Found, Error> {
    if !plan.reads_copies() {
        return Ok(live::read(requests, plan).await?.finish(&BTreeMap::new()));
    }
    let (mut progress, candidates) =
        try_join(live::read(requests, plan), candidates::find(requests, plan)).await?;
    remembered::read(requests, plan, &candidates.ids, &mut progress).await?;
    Ok(progress.finish(&candidates.evicted))
}

fn depend_on_empty_folders(requests: &Requests<'_, impl Kv>, plan: &Plan, groups: &Groups) {
    for function in groups.iter().flatten() {
        let values = (!function.has_values).then(|| Column::Data(function.name.clone()));
        let markers = (!function.has_markers).then(|| Column::Restricted(function.name.clone()));
        for column in values.iter().chain(&markers) {
            requests.depend_on(plan.prefix.folder(column) + plan.scope.common_prefix(), 0);
        }
    }
}

fn should_list_functions(plan: &Plan) -> bool {
    let functions = plan.query.want.functions.len();
    // A prefix of ids is read as such, but the hosts that grains pick from it may be read by name.
    let may_name_any_number = plan.needs_grains() && !plan.scope.prefixes.is_empty();
    functions >= MIN_FUNCTIONS_TO_LIST
        && (may_name_any_number || functions * plan.scope.ids.len() >= MIN_KEYS_TO_LIST)
}

/// The folder of each function that has values or markers, if the token may list them, and an index that they reflect.
async fn list_functions(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
) -> Result<Option<(u64, BTreeSet<String>)>, Error> {
    let [values, markers] = [Folder::Data, Folder::Restricted].map(|folder| plan.prefix.live_folder(folder));
    let listing = async {
        let index = requests.index(&values).await?;
        let (values, markers) = try_join(requests.children(&values), requests.children(&markers)).await?;
        Ok((index, values.into_iter().chain(markers).collect()))
    };
    unless_denied(listing.await)
}
