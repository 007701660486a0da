//! Makes the reads that answer a query in one datacenter.

mod candidates;
mod groups;
mod live;
mod remembered;
mod requests;
pub mod stale;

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
    let requests = Requests::new(consul, connections);
    let mut found = groups::read(&requests, plan).await?;
    plan.runaways.check()?;
    found.dependencies.push(requests.dependencies());
    Ok(found)
}
