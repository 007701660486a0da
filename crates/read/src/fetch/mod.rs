//! Makes the reads that answer a query in one datacenter.

mod candidates;
mod groups;
mod live;
mod refill;
mod remembered;
mod requests;
mod rows;
pub mod stale;
mod unsettled;

use consul_mine_client::Kv;
use consul_mine_layout::Prefix;
use requests::Requests;

use crate::answer::Found;
use crate::error::Error;
use crate::plan::{IndexUse, Plan};
use crate::query::Query;

/// At most `connections` requests are in flight at a time.
pub async fn read_from(
    consul: &impl Kv,
    prefix: &Prefix,
    query: &Query,
    connections: usize,
) -> Result<Found, Error> {
    read(consul, &Plan::new(prefix, query, IndexUse::AllTerms), connections).await
}

pub async fn read(consul: &impl Kv, plan: &Plan<'_>, connections: usize) -> Result<Found, Error> {
    let requests = Requests::new(consul, plan.prefix, connections);
    // First, since a host that settles after its values were read has brought more.
    let unsettled = unsettled::candidates(&requests, plan).await?;
    let found = groups::read(&requests, plan).await?;
    let mut found = unsettled::add(&requests, plan, unsettled, found).await?;
    plan.runaways.check()?;
    found.warnings.extend(requests.warnings());
    found.refill = refill::find(&requests, plan, &found).await?;
    found.dependencies.push(requests.dependencies(found.refill.is_some()));
    Ok(found)
}
