//! The real publisher, keeper and reader, run through seeded fault sequences on a paused clock.
//!
//! `SIMULATION_SEEDS=FROM..TO` runs other seeds.

mod accidents;
mod copies;
mod cost;
mod faults;
mod host;
mod keepers;
mod life_cycle;
mod promises;
mod readers;
mod sessions;
mod whole;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use consul_mine_testkit::{Consul, Weather};
use tokio::task::LocalSet;

const RECORD: &str = "mine/hosts/web1";
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// Runs a story once for each seed, on a fresh Consul whose keys are checked after every write.
fn simulate<F: Future<Output = ()>>(seeds: Range<u64>, story: impl Fn(Consul, u64) -> F) {
    let asked = std::env::var("SIMULATION_SEEDS").ok();
    let asked = asked.as_ref().and_then(|text| text.split_once(".."));
    for seed in asked.map_or(seeds, |(from, to)| from.parse().unwrap()..to.parse().unwrap()) {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let _clock = runtime.enter();
        let consul = Consul::default();
        consul.world().rng.seed(seed);
        consul.world().observers.push(Box::new(promises::agree));
        consul.set_weather(Weather::Calm);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            LocalSet::new().block_on(&runtime, story(consul.clone(), seed))
        }));
        assert_eq!(consul.world().broken_promise, None, "seed {seed}");
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
}
