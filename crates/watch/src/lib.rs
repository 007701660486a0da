//! Follows a query, and decides what it shows.
//!
//! | module | job |
//! |---|---|
//! | `follow` | Reads a query again whenever the keys that it read change. |
//! | `evidence` | Reads what hosts say of themselves, to tell why they have joined or left. |
//! | `gate` | Has all that a watch knows, and decides what it shows and when. No I/O. |
//!
//! [`watch`] is the loop that joins them.

mod evidence;
mod follow;
mod gate;

use consul_mine_read::{Error, Mine, Query};
pub use follow::{Follower, Reading};
use gate::Gate;
pub use gate::{Draft, Event, Rules, View};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// Passes `emit` each new answer, and the reasons why one is held back. `read_again` asks for a read at once.
///
/// It returns only for a query that has never worked, and that waiting will not mend.
pub async fn watch(
    mine: &Mine,
    query: &Query,
    rules: Rules,
    view: &impl View,
    read_again: &Notify,
    mut emit: impl FnMut(Event),
) -> Error {
    let mut follower = Follower::new(mine, query);
    let mut gate = Gate::new(query, rules, mine.client.allows_stale(), view);
    let mut last_read = Instant::now();
    loop {
        let next_read = gate.read_again_after().map(|delay| last_read + delay);
        tokio::select! {
            reading = follower.next() => {
                let outcome = match explain(&follower, &gate, query, reading).await {
                    Ok((reading, evidence)) => gate.take(reading, &evidence, Instant::now()),
                    Err(error) => gate.take_error(error),
                };
                if let Err(error) = outcome {
                    return error;
                }
                last_read = Instant::now();
            }
            () = until(gate.deadline()) => {}
            () = until(next_read) => {
                follower.read_again();
                gate.note_read_asked();
                last_read = Instant::now();
            }
            () = read_again.notified() => follower.read_again(),
        }
        gate.advance(Instant::now()).into_iter().for_each(&mut emit);
    }
}

async fn explain(
    follower: &Follower<'_>,
    gate: &Gate<'_, impl View>,
    query: &Query,
    reading: Result<Reading, Error>,
) -> Result<(Reading, evidence::ByDatacenter), Error> {
    let reading = reading?;
    let mut all = evidence::ByDatacenter::new();
    for (datacenter, ids) in gate.suspects(&reading) {
        let evidence = evidence::gather(follower.mine_in(&datacenter), query, &ids).await?;
        all.insert(datacenter, evidence);
    }
    Ok((reading, all))
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
