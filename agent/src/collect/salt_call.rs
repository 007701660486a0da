//! Runs `salt-call`: one at a time, with no argument of a call in the process list, and without leaving a
//! `minion_id` behind.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::unistd::User;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Mutex;

use super::process::{self, Child, Output};
use super::{Call, Error, blocking};

pub const DEFAULT_FOLDER: &str = "/etc/salt";
/// A Salt module that makes the call that it finds on standard input.
const RELAY_MODULE: &str = include_str!("consul_mine_relay.py");

static TURN: Mutex<()> = Mutex::const_new(());

#[derive(Clone, Debug, PartialEq)]
pub struct SaltCall {
    pub program: PathBuf,
    /// The minion's config.
    pub folder: PathBuf,
    /// Where the minion caches its id, if that is known.
    pub id_file: Option<PathBuf>,
    /// Where the minion keeps its master's key, if it is set up to have a master. Until the key is there,
    /// calls are local: `salt-call` would otherwise wait for a master that may not exist.
    pub master_key: Option<PathBuf>,
    /// Whether Salt has to read `folder` itself, even if it then caches its id.
    pub needs_real_folder: bool,
    /// `None` is the agent's own.
    pub user: Option<User>,
}

impl Default for SaltCall {
    fn default() -> Self {
        Self {
            program: "salt-call".into(),
            folder: DEFAULT_FOLDER.into(),
            id_file: None,
            master_key: None,
            needs_real_folder: false,
            user: None,
        }
    }
}

impl SaltCall {
    /// Makes a call of `agent.yaml`. `what` names the function or argument that makes Salt necessary.
    pub(super) async fn run(&self, call: &Call, what: String) -> Result<Value, Error> {
        let has_master = self.master_key.as_ref().is_some_and(|key| key.is_file());
        let has_arguments = !(call.args.is_empty() && call.kwargs.is_empty());
        let function = if has_arguments { "consul_mine_relay.call" } else { &call.function };
        let words =
            ["--log-level=error", if has_master { "--no-return-event" } else { "--local" }, "--", function];
        let input = has_arguments.then(|| json!(call).to_string());
        match self.output(&words, input, Duration::MAX).await {
            Err(Error::NeedsSalt(_)) => Err(Error::NeedsSalt(what)),
            output => result(call, &output?),
        }
    }

    /// `limit` begins when it is this call's turn. With `input`, the relay module is there to read it.
    pub(crate) async fn output(
        &self,
        words: &[&str],
        input: Option<String>,
        limit: Duration,
    ) -> Result<Output, Error> {
        let _turn = TURN.lock().await;
        let (salt, has_input) = (self.clone(), input.is_some());
        let words: Vec<_> = words.iter().map(ToString::to_string).collect();
        let start = move || {
            let (mut command, scratch) = (salt.prepare(has_input))
                .map_err(|error| Error::cannot("make a temporary folder for salt-call", error))?;
            command.args(words);
            let child = Child::spawn(command, false).map_err(|error| match error.kind() {
                ErrorKind::NotFound => Error::NeedsSalt("the call".into()),
                _ => Error::cannot(format!("run {}", salt.program.display()), error),
            })?;
            Ok((child, scratch))
        };
        let run = async {
            let (child, scratch) = blocking::run(&Call::new("salt-call"), start).await?;
            let mut output = child.finish(&input.unwrap_or_default()).await?;
            if let Some(mirror) = scratch.as_ref().map(|scratch| scratch.path().join("config")) {
                output.stderr =
                    output.stderr.replace(&*mirror.to_string_lossy(), &self.folder.to_string_lossy());
            }
            Ok(output)
        };
        tokio::time::timeout(limit, run).await.map_err(|_| Error::TimedOut(limit))?
    }

    /// Whether Salt is given the minion's own folder. It would cache an id that it has had to choose, and so fix
    /// a name that a machine has only while it is being built.
    pub(crate) fn reads_real_folder(&self) -> bool {
        let usual = (self.folder == Path::new(DEFAULT_FOLDER)).then(|| self.folder.join("minion_id"));
        let cached = self.id_file.clone().or(usual).and_then(|file| fs::metadata(file).ok());
        self.needs_real_folder || cached.is_some_and(|file| file.len() > 0)
    }

    fn prepare(&self, needs_relay: bool) -> io::Result<(Command, Option<TempDir>)> {
        let mut command = process::command(&self.program);
        command.args(["--out=json", "--out-indent=-1", "--log-file-level=quiet", "--no-color"]);
        command.env("CONSUL_MINE_AGENT_CALL", "1");
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        let needs_mirror = !self.reads_real_folder();
        let mut folder = self.folder.clone();
        let scratch =
            (needs_mirror || needs_relay).then(|| TempDir::with_prefix("consul-mine-")).transpose()?;
        if let Some(scratch) = scratch.as_ref().map(TempDir::path) {
            // Salt goes on reading here once it has become the minion's user.
            fs::set_permissions(scratch, Permissions::from_mode(0o755))?;
            if needs_relay {
                fs::create_dir(scratch.join("modules"))?;
                fs::write(scratch.join("modules/consul_mine_relay.py"), RELAY_MODULE)?;
                command.arg("--module-dirs").arg(scratch.join("modules"));
            }
            if needs_mirror {
                folder = scratch.join("config");
                mirror(&std::path::absolute(&self.folder)?, &folder)?;
            }
        }
        command.arg("--config-dir").arg(folder);
        Ok((command, scratch))
    }
}

/// Makes a folder of links to the minion's files, with one more file that switches the cache of the id off.
/// `salt-call` has no flag for that.
fn mirror(real: &Path, mirror: &Path) -> io::Result<()> {
    fs::create_dir_all(mirror.join("minion.d"))?;
    for part in ["", "minion.d"] {
        let entries = match real.join(part).read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            entries => entries.map_err(|error| io::Error::other(format!("{}: {error}", real.display())))?,
        };
        for entry in entries.flatten().filter(|entry| entry.file_name() != "minion.d") {
            symlink(entry.path(), mirror.join(part).join(entry.file_name()))?;
        }
    }
    let mut options = json!({"minion_id_caching": false});
    if real.join("minion").exists() {
        options["conf_file"] = real.join("minion").to_string_lossy().into();
    }
    fs::write(mirror.join("minion.d/~consul-mine.conf"), options.to_string())
}

/// What the function returned. A module may print, so it is looked for on the last line that starts like it.
pub(crate) fn returned(output: &Output) -> Option<Value> {
    let start = output.stdout.rfind("\n{\"local\"").unwrap_or_default();
    let document = serde_json::Deserializer::from_str(&output.stdout[start..]).into_iter::<Value>().next();
    document?.ok()?.as_object_mut()?.remove("local")
}

fn result(call: &Call, output: &Output) -> Result<Value, Error> {
    let value = returned(output);
    if !output.status.success() {
        let returned = value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        // For a bad argument, the cause is on standard error and the function's manual on standard output.
        let logged = output.stderr.trim_end().trim_end_matches("Usage:");
        let detail = returned.as_deref().filter(|text| !text.is_empty()).unwrap_or(logged);
        return Err(output.failure("salt-call", if call.is_quiet() { "" } else { detail }));
    }
    let value = value.ok_or_else(|| Error::Failed("salt-call printed no valid JSON".into()))?;
    // Given only the start of a function's name, salt-call lists those that it knows, and exits 0.
    match value.get(&call.function).and_then(Value::as_str) {
        Some(note) if note.contains("is not available") || note.contains("__virtual__ returned False") => {
            Err(Error::Failed(format!("salt-call: {note}")))
        }
        _ => Ok(value),
    }
}
