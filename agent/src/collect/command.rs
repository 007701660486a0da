//! `cmd.run`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::args::{self, Args};
use super::process::{self, Child, Output};
use super::{Call, Error, blocking};

const PARAMETERS: &str = "cmd cwd stdin runas group shell python_shell env clean_env template rstrip umask \
    output_encoding output_loglevel log_callback hide_output timeout reset_system_locale ignore_retcode saltenv \
    use_vt redirect_stderr bg password encoded_cmd raise_err prepend_path success_retcodes success_stdout \
    success_stderr";

const LOCALE_VARIABLES: &str = "LANGUAGE LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT \
    LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME";

/// What to make of the command's output and exit code.
struct Reading {
    rstrip: bool,
    hide_output: bool,
    is_quiet: bool,
    ignore_retcode: bool,
    success_retcodes: Vec<String>,
}

pub(super) async fn run(call: &Call) -> Result<Value, Error> {
    let mut args = Args::bind_open(call, &PARAMETERS.split_whitespace().collect::<Vec<_>>())?;
    let mut command = command_line(&mut args)?;
    set_environment(&mut command, &mut args)?;
    let cwd = args.text("cwd")?.filter(|cwd| !cwd.is_empty());
    let input = args.text("stdin")?.unwrap_or_default().replace("\\n", "\n");
    let merge_stderr = args.flag("redirect_stderr", true);
    let limit = time_limit(&mut args)?;
    let reading = Reading {
        rstrip: args.flag("rstrip", true),
        hide_output: args.flag("hide_output", false),
        is_quiet: call.is_quiet(),
        ignore_retcode: args.flag("ignore_retcode", false),
        success_retcodes: args.list("success_retcodes")?.unwrap_or_default(),
    };
    // A failure is always an error.
    args.take("output_loglevel");
    args.take("raise_err");
    args.finish()?;

    let child = blocking::run(call, move || {
        let program = command.get_program().display().to_string();
        command.current_dir(working_folder(cwd)?);
        Child::spawn(command, merge_stderr).map_err(|error| Error::cannot(format!("run {program}"), error))
    });
    let finished = tokio::time::timeout(limit, child.await?.finish(&input));
    reading.value(&finished.await.map_err(|_| Error::TimedOut(limit))??)
}

impl Reading {
    fn value(&self, output: &Output) -> Result<Value, Error> {
        let text = if self.hide_output { "" } else { &output.stdout };
        let allowed = |code: i32| self.success_retcodes.contains(&code.to_string());
        if !(output.status.success() || self.ignore_retcode || output.status.code().is_some_and(allowed)) {
            let detail = if output.stderr.is_empty() { text } else { &output.stderr };
            return Err(output.failure("the command", if self.is_quiet { "" } else { detail }));
        }
        Ok(if self.rstrip { text.trim_end() } else { text }.into())
    }
}

fn command_line(args: &mut Args<'_>) -> Result<Command, Error> {
    let shell = args.text("shell")?.unwrap_or_else(default_shell);
    let through_shell = args.flag("python_shell", true);
    let words = match args.take("cmd").ok_or_else(|| args.bad("cmd", "is missing"))? {
        Value::Array(words) => words.iter().map(args::text).collect(),
        Value::String(line) if through_shell => Some(vec![shell, "-c".into(), line.clone()]),
        Value::String(line) => shlex::split(line),
        _ => return Err(args.bad("cmd", "must be text; put it in quotes")),
    };
    let Some([program, rest @ ..]) = words.as_deref() else {
        return Err(args.bad("cmd", "cannot be split into words"));
    };
    let mut command = process::command(program);
    command.args(rest);
    Ok(command)
}

/// `$SHELL`, as in Salt, unless that is a service account's way to refuse logins.
fn default_shell() -> String {
    let usable =
        |shell: &String| !(shell.is_empty() || shell.ends_with("/nologin") || shell.ends_with("/false"));
    std::env::var("SHELL").ok().filter(usable).unwrap_or_else(|| "/bin/sh".into())
}

fn set_environment(command: &mut Command, args: &mut Args<'_>) -> Result<(), Error> {
    let mut path = std::env::var("PATH").ok();
    if args.flag("clean_env", false) {
        command.env_clear();
        path = None;
    }
    if args.flag("reset_system_locale", true) {
        command.envs(LOCALE_VARIABLES.split_whitespace().map(|name| (name, "C")));
    }
    let mappings = match args.take("env") {
        Some(Value::Array(mappings)) => mappings.iter().collect(),
        other => Vec::from_iter(other),
    };
    for mapping in mappings {
        for (name, value) in mapping.as_object().ok_or_else(|| args.bad("env", "must be a mapping"))? {
            let value = args::text(value).unwrap_or_default();
            command.env(name, &value);
            if name == "PATH" {
                path = Some(value);
            }
        }
    }
    if let Some(first) = args.text("prepend_path")? {
        command.env("PATH", path.map_or_else(|| first.clone(), |rest| format!("{first}:{rest}")));
    }
    Ok(())
}

fn time_limit(args: &mut Args<'_>) -> Result<Duration, Error> {
    let Some(seconds) = args.take("timeout").filter(|value| args::truthy(value)) else {
        return Ok(Duration::MAX);
    };
    let limit = seconds.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    limit.ok_or_else(|| args.bad("timeout", "must be a number of seconds"))
}

fn working_folder(cwd: Option<String>) -> Result<PathBuf, Error> {
    match cwd {
        None => Ok(std::env::home_dir().filter(|home| home.read_dir().is_ok()).unwrap_or_else(|| "/".into())),
        Some(cwd) if cwd.starts_with('/') && Path::new(&cwd).is_dir() => Ok(cwd.into()),
        Some(cwd) => Err(Error::Failed(format!("cwd {cwd} is not the absolute path of a folder"))),
    }
}
