//! Keeps a read that may be stale from a server that is still replaying its log.
//!
//! Such a server has a leader and heard from it a moment ago, and yet its store holds only a part of the
//! fleet. Nothing in its reply says so. Only its index shows it, beside the leader's.

use std::time::Duration;

use consul_mine_client::{Client, Error};
use tokio::time::{Instant, sleep_until, timeout_at};

/// With no leader, Consul holds a request for seconds.
const LEADER_PATIENCE: Duration = Duration::from_secs(1);

/// The client to read with: this one if its server has caught up or has lost its leader, and otherwise one that
/// asks the leader.
pub async fn safe_client(client: &Client, folder: &str, time_limit: Duration) -> Result<Client, Error> {
    if !client.allows_stale() {
        return Ok(client.clone());
    }
    let consistent = client.clone().allowing_stale(None);
    loop {
        // A server that has just started passes even stale reads on to the leader, and then answers the next one
        // itself. So the leader's answer says nothing of the server that would be read.
        let Some(own) = client.probe_follower(folder).await? else { return Ok(consistent) };
        let is_out_of_touch = client.take_staleness().is_some();
        let deadline = Instant::now() + LEADER_PATIENCE.min(time_limit / 4);
        match timeout_at(deadline, consistent.probe(folder)).await {
            Ok(Ok(latest)) => return Ok(if own < latest { consistent } else { client.clone() }),
            Ok(Err(error)) if !matches!(error, Error::Unavailable { .. }) => return Err(error),
            // The index of a server that has lost its leader stands still, unless it is replaying.
            _ if is_out_of_touch && client.probe(folder).await? == own => return Ok(client.clone()),
            _ => sleep_until(deadline).await,
        }
    }
}
