//! Takes hosts' policies and tokens away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_cli::{Failure, Kind, printable};
use consul_mine_client::{Backoff, Error};
use consul_mine_layout::HostId;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use super::acl::Acl;
use super::holdings::{Holding, Holdings};
use super::places::Places;
use super::{HOSTS_AT_ONCE, TRIES, acl_failure};
use crate::cli::warn;

/// Returns whether each host had anything to delete. It succeeds only once a new listing shows nothing left.
pub async fn hosts<'a>(
    acl: &Acl<'_>,
    ids: &'a BTreeSet<HostId>,
) -> Result<BTreeMap<&'a HostId, bool>, Failure> {
    let mut holdings = acl.list().await.map_err(acl_failure)?;
    let mut places = Places::new(acl.mine).await?;
    places.find_namesakes(acl.mine, &holdings, ids.iter()).await?;
    let had = ids.iter().map(|id| (id, places.in_scope(&holdings, id).next().is_some())).collect();
    ids.iter().for_each(|id| warn_of_what_stays(id, &holdings, &places));
    if acl.test {
        return Ok(had);
    }
    let mut backoff = Backoff::new(Duration::from_secs(2));
    for attempt in 0..=TRIES {
        let left: Vec<_> =
            ids.iter().flat_map(|id| places.in_scope(&holdings, id).map(move |own| (id, own))).collect();
        match left.first() {
            None => break,
            Some((id, _)) if attempt == TRIES => {
                let id = printable(id.as_str());
                let message = format!(
                    "Consul still lists a token or the policy of {id}, so it may still work. Revoke it again"
                );
                return Err(Failure::new(Kind::Unavailable, message));
            }
            // Other datacenters list a change a moment late.
            Some(_) if attempt > 1 => sleep(backoff.next(fastrand::f64())).await,
            Some(_) => {}
        }
        let steps = stream::iter(left).map(|(id, holding)| step(acl, holding, places.sharing(id, holding)));
        steps.buffer_unordered(HOSTS_AT_ONCE).try_collect::<()>().await.map_err(acl_failure)?;
        holdings = acl.list().await.map_err(acl_failure)?;
    }
    Ok(had)
}

/// The policy goes only once a listing shows no token, since it is how the tokens are found.
async fn step(acl: &Acl<'_>, holding: &Holding, sharing: Vec<String>) -> Result<(), Error> {
    let done = if sharing.is_empty() && !holding.tokens.is_empty() {
        acl.delete_tokens(&holding.tokens).await
    } else {
        give_up(acl, holding, sharing).await
    };
    done.or_else(|error| if error.is_acl_conflict() { Ok(()) } else { Err(error) })
}

/// Deletes a policy and its tokens, or leaves them to the datacenters whose hosts share them.
pub async fn give_up(acl: &Acl<'_>, holding: &Holding, sharing: Vec<String>) -> Result<(), Error> {
    if !sharing.is_empty() {
        return acl.confine(holding, sharing).await;
    }
    acl.delete_tokens(&holding.tokens).await?;
    acl.unless_testing(async |client| client.delete_policy(&holding.policy.id).await).await.map(drop)
}

fn warn_of_what_stays(id: &HostId, holdings: &Holdings, places: &Places) {
    let name = printable(id.as_str());
    let shared: Vec<_> =
        places.in_scope(holdings, id).flat_map(|holding| places.sharing(id, holding)).collect();
    let elsewhere: Vec<_> = holdings.of(id).filter_map(Holding::datacenter).collect();
    if !shared.is_empty() {
        let there = shared.join(", ");
        warn(format_args!(
            "{name} shares a token with its namesake in {there}, and it goes on working only there. Rotate that host's token"
        ));
    } else if places.in_scope(holdings, id).next().is_none() && !elsewhere.is_empty() {
        warn(format_args!(
            "{name} has a token only in {}. To revoke that one, give --datacenter",
            elsewhere.join(", ")
        ));
    }
}
