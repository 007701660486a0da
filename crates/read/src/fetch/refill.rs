//! Gathers the counts by which [`refill`] tells whether an answer is short.
//!
//! Every snapshot brings the markers of the hosts that have just returned. Nearly always there are none, and then
//! nothing more is read.

use std::collections::BTreeSet;

use consul_mine_client::Kv;
use consul_mine_layout::escape::escape;
use consul_mine_layout::refill::{self, Cause, Counts};
use consul_mine_layout::{Folder, LastingFolder, State};
use futures_util::future::try_join;

use super::groups;
use super::requests::{Requests, unless_denied};
use crate::answer::{Found, Host, Refill};
use crate::error::Error;
use crate::plan::Plan;
use crate::query::{KeepGrains, Query, States, Want};

/// More hosts than any fleet has.
const ANY_NUMBER: usize = 1 << 24;

pub async fn find(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    found: &Found,
) -> Result<Option<Refill>, Error> {
    let returns = requests.returns().await?;
    let markers: Vec<_> = returns.values().copied().collect();
    let refill = |is_wipe| Refill { returned: markers.len(), is_wipe };
    match refill::by_markers(&markers) {
        Some(is_wipe) => return Ok(is_wipe.then(|| refill(true))),
        // The copies stand in for the hosts that have yet to return.
        None if plan.reads_copies() => return Ok(None),
        None => {}
    }
    let expired: BTreeSet<_> =
        returns.iter().filter(|(_, own)| own.cause == Cause::Expired).map(|(id, _)| id).collect();
    let ids = found.hosts.iter().map(|(id, _)| id).chain(found.unjudged.iter().map(|own| &own.id));
    let answered: BTreeSet<_> = ids.map(|id| escape(id.as_str())).collect();
    let returned = expired.iter().filter(|id| answered.contains(**id)).count();
    let is_refilling = |missing, fleet| {
        refill::is_refilling(&markers, Counts { live: answered.len(), returned, missing }, fleet)
    };
    let worst_fleet =
        Counts { live: answered.len().max(expired.len()), returned: expired.len(), missing: ANY_NUMBER };
    if !is_refilling(ANY_NUMBER, worst_fleet) {
        return Ok(None);
    }

    let [records, manifests] =
        [plan.prefix.live_folder(Folder::Hosts), plan.prefix.lasting_folder(LastingFolder::Manifests)];
    let count = async {
        let (live, known) = try_join(requests.names(&records, ""), requests.names(&manifests, "")).await?;
        // A host that has come back since the answer was read is missing from it.
        let later = requests.read_returns().await?;
        let live: BTreeSet<_> =
            live.into_iter().filter(|id| returns.contains_key(id) || !later.contains_key(id)).collect();
        let away: BTreeSet<_> = known.into_iter().filter(|id| !live.contains(id)).collect();
        let fleet = Counts { live: live.len(), returned: expired.len(), missing: away.len() };
        if !is_refilling(ANY_NUMBER, fleet) {
            return Ok(false);
        }
        let suspects = away.into_iter().chain(later.into_keys()).filter(|id| !answered.contains(id));
        Ok(is_refilling(count_missing(requests, plan, suspects.collect()).await?, fleet))
    };
    // A token that may not count has only the markers to go by.
    Ok(unless_denied(count.await)?.unwrap_or(true).then(|| refill(false)))
}

/// How many of these hosts the answer lacks only because Consul had lost them.
async fn count_missing(
    requests: &Requests<'_, impl Kv>,
    plan: &Plan<'_>,
    ids: BTreeSet<String>,
) -> Result<usize, Error> {
    let want = Want { records: true, grains: KeepGrains::None, ..plan.query.want.clone() };
    let query = Query { states: States::IncludeDown, ..Query::new(plan.query.target.clone(), want) };
    let found = groups::read_hosts(requests, &plan.with_query(&query), ids).await?;
    let functions = &query.want.functions;
    let is_missing = |host: &Host| match (host.details.as_ref().map(|own| own.presence.state), &host.record) {
        (Some(State::Up), Some(record)) => {
            functions.is_empty() || functions.iter().any(|name| record.publishes(name))
        }
        (state, _) => state == Some(State::Down),
    };
    Ok(found.hosts.iter().filter(|(_, host)| is_missing(host)).count())
}
