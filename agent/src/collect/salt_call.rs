//! Any function that is not native, through `salt-call`.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::process::{self, Child, Output};
use super::{Call, Error, blocking};

/// How to run `salt-call`.
#[derive(Clone, Debug, PartialEq)]
pub struct SaltCall {
    pub program: PathBuf,
    pub config_dir: Option<PathBuf>,
    /// Where the minion keeps its master's key, if it is set up to have a master. Until the key is there,
    /// calls are local: `salt-call` would otherwise wait for a master that may not exist.
    pub master_key: Option<PathBuf>,
}

impl Default for SaltCall {
    fn default() -> Self {
        Self { program: "salt-call".into(), config_dir: None, master_key: None }
    }
}

impl SaltCall {
    /// `what` names the function or argument that makes Salt necessary.
    pub(super) async fn run(&self, call: &Call, what: String) -> Result<Value, Error> {
        let (salt, words) = (self.clone(), words(call)?);
        let child = blocking::run(call, move || {
            Child::spawn(salt.command(&words), false).map_err(|error| match error.kind() {
                ErrorKind::NotFound => Error::NeedsSalt(what),
                _ => Error::cannot(format!("run {}", salt.program.display()), error),
            })
        });
        value(&call.function, &child.await?.finish("").await?)
    }

    fn command(&self, words: &[String]) -> Command {
        let mut command = process::command(&self.program);
        command.args(["--out", "json", "--out-indent=-1", "--log-level=error"]);
        if let Some(folder) = self.config_dir.as_ref().filter(|folder| folder.is_dir()) {
            command.arg("--config-dir").arg(folder);
        }
        let has_master = self.master_key.as_ref().is_some_and(|key| key.is_file());
        command.arg(if has_master { "--no-return-event" } else { "--local" }).arg("--").args(words);
        command
    }
}

fn words(call: &Call) -> Result<Vec<String>, Error> {
    if call.args.iter().filter_map(Value::as_str).any(reads_as_keyword) {
        let cause = "salt-call would read a positional argument of the form NAME=VALUE as a keyword";
        return Err(Error::Failed(format!("{cause}; give that argument by its name")));
    }
    let mut words = vec![call.function.clone()];
    words.extend(call.args.iter().map(flow));
    if !call.kwargs.is_empty() {
        let mut kwargs = call.kwargs.clone();
        kwargs.insert("__kwarg__".into(), true.into());
        words.push(flow(&kwargs.into()));
    }
    Ok(words)
}

/// Salt looks for keywords again after it has taken the quotes off, so no quoting protects these.
fn reads_as_keyword(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, value)| {
        name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c))
            && !value.starts_with('=')
            && !value.strip_suffix('\n').unwrap_or(value).contains('\n')
    })
}

/// One line of YAML that `salt-call` reads back as `value`.
fn flow(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let entries = entries.iter().map(|(key, item)| format!("{}: {}", quoted(key), flow(item)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        scalar => consul_mine_yaml::to_string(scalar).trim_end().to_owned(),
    }
}

/// Salt keeps the quotes of an argument that holds a `#`, and reads anything past ASCII by the locale.
fn quoted(text: &str) -> String {
    let escape = |c| match c {
        ' '..='~' if !"\"#\\".contains(c) => c.to_string(),
        '\0'..='\u{FFFF}' => format!("\\u{:04X}", u32::from(c)),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn value(function: &str, output: &Output) -> Result<Value, Error> {
    // A module may print, so the answer is looked for on the last line that starts like one.
    let start = output.stdout.rfind("\n{\"local\"").unwrap_or_default();
    let document = serde_json::Deserializer::from_str(&output.stdout[start..]).into_iter::<Value>().next();
    let value = document.and_then(|document| document.ok()?.as_object_mut()?.remove("local"));
    if !output.status.success() {
        let returned = value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        // For a bad argument, the cause is on standard error and the function's manual on standard output.
        let logged = output.stderr.trim_end().trim_end_matches("Usage:");
        let detail = returned.as_deref().filter(|text| !text.is_empty()).unwrap_or(logged);
        return Err(output.failure("salt-call", detail));
    }
    let value = value.ok_or_else(|| Error::Failed("salt-call printed no valid JSON".into()))?;
    // Given only the start of a function's name, salt-call lists those that it knows, and exits 0.
    match value.get(function).and_then(Value::as_str) {
        Some(note) if note.contains("is not available") || note.contains("__virtual__ returned False") => {
            Err(Error::Failed(format!("salt-call: {note}")))
        }
        _ => Ok(value),
    }
}
