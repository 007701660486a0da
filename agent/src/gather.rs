//! The I/O that feeds a [`Host`].

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::Failure;
use consul_mine_layout::HostId;
use consul_mine_target::Grains;
use serde_json::Value;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, timeout};

use crate::collect::{self, Names};
use crate::config::{self, Config};
use crate::host::{Host, Job, Native, Runner, minion};
use crate::state::{self, Saved};
use crate::{clock, salt, warn};

/// A read that takes longer counts as blocked.
pub const PATIENCE: Duration = Duration::from_secs(3);

/// The functions that are running.
pub type Jobs = JoinSet<(Result<Value, collect::Error>, Job)>;

pub fn start_due(host: &mut Host, jobs: &mut Jobs) {
    for job in host.runs.start_due(Instant::now()) {
        let context = host.context(&job.call);
        jobs.spawn(async move {
            let outcome = match job.runner {
                Runner::Salt => collect::run(&job.call, &context, job.limit).await,
                Runner::Native | Runner::Command => collect::run_native(&job.call, &context, job.limit).await,
            };
            (outcome, job)
        });
    }
}

pub fn native(config: &Config, names: Names) -> Result<Native, Failure> {
    Ok(Native {
        boot: clock::boot_id(),
        system: collect::grains::system(&names),
        network: collect::grains::network(&config.ignored).map_err(Failure::usage)?,
        address: collect::default_address(),
        names,
    })
}

/// The host's id. A minion keeps its `last` one until Salt answers. Another host has the `chosen` name.
pub fn identify(
    config: &Config,
    saved: &Saved,
    last: Option<&HostId>,
    chosen: &str,
) -> Result<HostId, String> {
    let answered = saved.answer.as_ref().and_then(|answer| answer.id.as_ref());
    match config.id.as_ref().or(answered).or(last.filter(|_| saved.is_minion)) {
        Some(id) => Ok(id.clone()),
        None => chosen.parse().map_err(|error| format!("the host's name is no id: {error}")),
    }
}

pub async fn read_grains_file(path: &Path) -> Result<Grains, String> {
    let (path, blocks) = (path.to_owned(), format!("reading {} blocks", path.display()));
    let read = spawn_blocking(move || load_grains(&path));
    timeout(PATIENCE, read).await.ok().and_then(Result::ok).unwrap_or(Err(blocks))
}

fn load_grains(path: &Path) -> Result<Grains, String> {
    if path.metadata().is_ok_and(|about| about.file_type().is_fifo()) {
        return Err(format!("{}: it is a pipe, and reading it would block", path.display()));
    }
    consul_mine_yaml::load(path).map_err(|error| error.to_string())
}

/// The host as an agent started now would see it, before any function has run. A broken file is an error
/// here, whatever it last said. Changes nothing on disk.
pub async fn load_host(flags: &config::Flags, state_dir: &Path) -> Result<Host, Failure> {
    let config = config::load(flags).map_err(Failure::usage)?;
    let grains = config.grains_file.as_deref().map(load_grains).transpose().map_err(Failure::usage)?;
    let (_, last) = state::last_saved(state_dir);
    let native = native(&config, Names::look_up(last.names.as_ref()))?;
    let mut reply = None;
    if let Some(folder) = &config.salt_dir
        && salt::is_minion(folder).await
    {
        let (mut program, mut files) = (salt::program(&config, None), salt::usual_files(folder));
        let asked = salt::ask(&mut program, &mut files, config.timeout()).await.1.map_err(Failure::usage)?;
        if let Some(fault) = asked.answer.broken_file() {
            return Err(Failure::usage(&fault.cause));
        }
        asked.warnings.iter().for_each(warn);
        reply = Some(asked);
    }
    let answer = reply.as_ref().map(|reply| reply.answer.clone());
    let id = identify(&config, &Saved { answer, ..Saved::default() }, None, &native.names.minion_id);
    let id = id.map_err(Failure::usage)?;
    let saved = state::peek(state_dir, &id).unwrap_or_else(|failure| {
        warn(format!("sent values and the minion's report are not included: {failure}"));
        Saved::default()
    });
    let saved = saved.with_inputs(&config, grains);
    let saved = match reply {
        Some(reply) => minion::with_answer(saved, &native, reply).map_err(Failure::usage)?,
        None => Saved { answer: None, is_minion: false, ..saved },
    };
    let mut host = Host::new(id, Arc::new(config), native, saved).map_err(Failure::usage)?;
    if let Some(report) = state::waiting::read(state_dir) {
        host.take_report(report, |_| Ok(())).map_err(Failure::usage)?;
    }
    Ok(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn check_refuses_a_pipe_for_a_grains_file_as_run_does() {
        let folder = tempfile::tempdir().unwrap();
        let (config, pipe) = (folder.path().join("agent.yaml"), folder.path().join("grains"));
        std::fs::write(&config, "{salt_config_dir: null, grains_file: grains}").unwrap();
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let flags = config::Flags { config: Some(config), ..Default::default() };
        let failure = load_host(&flags, folder.path()).await.err().unwrap();
        assert!(failure.message.contains("it is a pipe"), "{failure}");
    }
}
