//! Asks Salt for a minion's id, grains and options. Salt alone reads Salt's config: the agent only looks at
//! whether the files have changed.

mod answer;
mod log;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use answer::{Answer, MineOptions, Reply};
use consul_mine_cli::format_duration;
use log::FaultKind;
use nix::unistd::{User, geteuid};
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::collect::{self, IgnoredInterfaces, SaltCall, salt_call};
use crate::stamps::Stamps;
use crate::{clock, config::Config};

/// `config.items` has the id, the grains and the options. The roots are empty so that no pillar is rendered,
/// and only the debug log says which files Salt read and which grain modules it could not import.
const QUESTION: [&str; 6] = [
    "--local",
    "--refresh-grains-cache",
    "--file-root=/nonexistent",
    "--pillar-root=/nonexistent",
    "--log-level=debug",
    "config.items",
];
/// How often Salt is asked in a row while its files keep changing.
const TRIES: usize = 3;

/// The files that make a host a minion.
fn config_files(folder: &Path) -> [PathBuf; 3] {
    ["minion", "minion_id", "minion.d/*.conf"].map(|name| folder.join(name))
}

/// A folder that the agent may not read counts, since the minion's grains may be in it.
pub async fn is_minion(folder: &Path) -> bool {
    let files = config_files(folder);
    let is_closed = |file: &PathBuf| file.metadata().is_err_and(|e| e.kind() == ErrorKind::PermissionDenied);
    spawn_blocking(move || is_closed(&files[0]) || !Stamps::of(&files).is_empty()).await.unwrap_or(true)
}

/// What to watch before Salt has said more.
pub fn usual_files(folder: &Path) -> BTreeSet<PathBuf> {
    config_files(folder).into_iter().chain([folder.join("grains")]).collect()
}

pub fn program(config: &Config, last: Option<&Answer>) -> SaltCall {
    SaltCall {
        program: config.salt_call.clone(),
        folder: config.salt_dir.clone().unwrap_or_else(|| salt_call::DEFAULT_FOLDER.into()),
        id_file: last.and_then(|last| last.id_file.clone()),
        master_key: last.and_then(|last| last.master_key.clone()),
        ..SaltCall::default()
    }
}

/// Asks until Salt has answered for files that did not change meanwhile. Also says how they looked.
///
/// `salt` and `files` are brought up to date with what the answer shows.
pub async fn ask(
    salt: &mut SaltCall,
    files: &mut BTreeSet<PathBuf>,
    limit: Duration,
) -> (Stamps, Result<Reply, String>) {
    // With no interface left out, as Salt sees them.
    let network = || collect::grains::network(&IgnoredInterfaces::default()).unwrap_or_default();
    let mut tries = 0;
    loop {
        let asked_ms = clock::unix_millis();
        let (before, native_then) = (Stamps::look(files).await, network());
        let mut reply = match ask_once(salt, limit).await {
            Ok(reply) => reply,
            Err(cause) => return (before, Err(cause)),
        };
        sleep(before.unsteady_for()).await;
        let is_steady = Stamps::look(files).await == before;
        files.clone_from(&reply.files);
        let stamps = Stamps::look(files).await;
        let is_current = is_steady && !(asked_ms..=clock::unix_millis()).contains(&stamps.newest_ms());
        tries += 1;
        if is_current || tries == TRIES {
            (reply.answer.native_then, reply.asked_ms) = (native_then, asked_ms);
            return (if is_current { stamps } else { before }, Ok(reply));
        }
    }
}

/// The first answer shows how Salt has to be run on this host. If that is not how it was, it is run again.
async fn ask_once(salt: &mut SaltCall, limit: Duration) -> Result<Reply, String> {
    // The config may name another user by now.
    salt.user = None;
    let (mut options, mut logged) = options_of(salt, limit).await?;
    let read_real_folder = salt.reads_real_folder();
    salt.id_file = Some(answer::id_file(&options));
    salt.needs_real_folder = answer::includes(&options).any(|pattern| pattern.contains(".."));
    let user = user_to_become(&options);
    if user.is_some() || salt.reads_real_folder() != read_real_folder {
        salt.user = user;
        (options, logged) = options_of(salt, limit).await?;
    }
    let folder = salt.folder.clone();
    spawn_blocking(move || Reply::new(folder, options, &logged)).await.map_err(|error| error.to_string())?
}

/// An older `salt-call` stays root, whatever user the minion runs as.
fn user_to_become(options: &Value) -> Option<User> {
    let user = User::from_name(options["user"].as_str()?).ok()??;
    (geteuid().is_root() && !user.uid.is_root() && options["grains"]["uid"] == 0).then_some(user)
}

/// The minion's options, and Salt's log. No failure quotes either, since both may hold secrets.
async fn options_of(salt: &SaltCall, limit: Duration) -> Result<(Value, String), String> {
    let output = salt.output(&QUESTION, None, limit).await.map_err(|error| match error {
        collect::Error::NeedsSalt(_) => format!(
            "{} was not found; set salt_call in agent.yaml, or `salt_config_dir: null` on a host with no Salt",
            salt.program.display()
        ),
        collect::Error::TimedOut(_) => format!(
            "salt-call timed out after {}; if it is only slow, raise `timeout` in agent.yaml",
            format_duration(limit)
        ),
        other => format!("salt-call: {other}"),
    })?;
    let options = salt_call::returned(&output).filter(|options| options["grains"].is_object());
    match options {
        // The exit code is 1 for a minion that has a false option named `result` or `success`.
        Some(options) => Ok((options, output.stderr)),
        None => Err(match log::faults(&output.stderr, &salt.folder, &Stamps::default()).first() {
            Some(fault) if fault.kind == FaultKind::Config => fault.cause.clone(),
            _ => format!(
                "{}, and gave no options as JSON; `salt-call --local config.items` shows why",
                output.failure("salt-call", "")
            ),
        }),
    }
}
