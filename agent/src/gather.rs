//! The I/O that feeds a [`Host`].

use std::path::Path;

use consul_mine_cli::Failure;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::host::{Host, Job, NativeGrains};
use crate::{collect, config, state, warn};

/// The functions that are running.
pub type Runs = JoinSet<(Result<Value, collect::Error>, Job)>;

pub fn start_due(host: &mut Host, runs: &mut Runs) {
    for job in host.functions.start_due(Instant::now()) {
        let context = host.context();
        runs.spawn(async move { (collect::run(&job.call, &context, job.limit).await, job) });
    }
}

pub fn native_grains() -> Result<NativeGrains, Failure> {
    Ok(NativeGrains {
        system: collect::grains::system(),
        network: collect::grains::network().map_err(Failure::usage)?,
    })
}

/// The host as an agent started now would see it, before any function has run. Changes nothing on disk.
pub fn load_host(flags: &config::Flags, state_dir: &Path) -> Result<Host, Failure> {
    let config = config::load(flags).map_err(Failure::usage)?;
    let saved = state::peek(state_dir, &config.id).unwrap_or_else(|failure| {
        warn(format!("sent values and the minion's grains are not included: {failure}"));
        state::Saved::default()
    });
    Host::new(config, native_grains()?, saved).map_err(Failure::usage)
}
