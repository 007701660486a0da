//! The I/O that feeds a [`Host`].

use std::path::Path;
use std::sync::Arc;

use consul_mine_cli::Failure;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::collect::{self, Names};
use crate::config::{self, Config};
use crate::files::{self, Pipes};
use crate::host::{Host, Job, Lane, Native};
use crate::{state, warn};

/// The functions that are running.
pub type Jobs = JoinSet<(Result<Value, collect::Error>, Job)>;

pub fn start_due(host: &mut Host, jobs: &mut Jobs) {
    for job in host.runs.start_due(Instant::now()) {
        let context = host.context();
        jobs.spawn(async move {
            let outcome = match job.lane {
                Lane::Salt => collect::run(&job.call, &context, job.limit).await,
                Lane::Native | Lane::Command => collect::run_native(&job.call, &context, job.limit).await,
            };
            (outcome, job)
        });
    }
}

pub fn native(config: &Config, names: Names) -> Result<Native, Failure> {
    Ok(Native {
        boot: state::boot_id(),
        system: collect::grains::system(&names),
        network: collect::grains::network(&config.ignored).map_err(Failure::usage)?,
        names,
    })
}

/// The host as an agent started now would see it, before any function has run. A broken file is an error
/// here, whatever it last said. Changes nothing on disk.
pub fn load_host(flags: &config::Flags, state_dir: &Path) -> Result<Host, Failure> {
    let config = config::load(flags).map_err(Failure::usage)?;
    let reading = files::read(&config, None, Pipes::Read).map_err(Failure::usage)?;
    reading.warnings.iter().for_each(warn);
    let native = native(&config, Names::look_up(state::last_saved(state_dir).names.as_ref()))?;
    let id = reading.files.id(&config, &native.names.minion_id).map_err(Failure::usage)?;
    let saved = state::peek(state_dir, &id).unwrap_or_else(|failure| {
        warn(format!("sent values and the minion's grains are not included: {failure}"));
        state::Saved::default()
    });
    let mut host = Host::new(id, Arc::new(config), &reading, native, saved).map_err(Failure::usage)?;
    if let Some(report) = state::waiting::read(state_dir) {
        host.take_report(report, |_| Ok(())).map_err(Failure::usage)?;
    }
    Ok(host)
}
