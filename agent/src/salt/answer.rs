//! What the agent keeps of Salt's answer.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use consul_mine_layout::{FunctionName, HostId};
use consul_mine_target::{Grains, python_text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::log::{self, Fault, FaultKind};
use crate::clock;
use crate::collect::{Screened, truthy};
use crate::config::Definition;
use crate::config::functions::Spelling;
use crate::stamps::Stamps;

const MINUTES_IN_A_YEAR: f64 = 366.0 * 24.0 * 60.0;
/// The extension touches this file in the minion's cache when the minion loads its grains anew.
const GRAINS_LOADED: &str = "consul_mine.grains_loaded";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    /// The minion's config. An answer says nothing about another folder.
    pub folder: PathBuf,
    /// The kernel's id for the boot that it was given in.
    pub boot: String,
    /// When a file of the config last changed, in milliseconds since 1970.
    pub edited_ms: u64,
    pub id: Option<HostId>,
    pub grains: Screened,
    /// The agent's own grains at that moment, to tell how the host has changed since.
    pub native_then: Grains,
    /// It has only what the minion's files say, and none of Salt's built-in grains.
    pub is_partial: bool,
    /// `None` if the config has no `mine_functions`. Only the calls that the agent makes have their arguments.
    pub functions: Option<BTreeMap<FunctionName, Definition>>,
    pub options: MineOptions,
    /// `None` for Salt's default of an hour, which is not taken over.
    pub mine_interval: Option<Duration>,
    pub id_file: Option<PathBuf>,
    pub master_key: Option<PathBuf>,
    pub has_master: bool,
    pub faults: BTreeSet<Fault>,
    /// The grains that are from an earlier answer, since a fault took them out of this one.
    pub kept: BTreeSet<String>,
}

/// The options under `consul_mine` that concern the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MineOptions {
    pub remember: Option<bool>,
    pub master_only: Option<Vec<String>>,
    pub public_grains: Option<Vec<String>>,
}

/// An answer as it arrives, with its grains not yet screened for secrets.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub answer: Answer,
    pub grains: Grains,
    /// Patterns of the files whose change calls for a new answer.
    pub files: BTreeSet<PathBuf>,
    /// In milliseconds since 1970.
    pub asked_ms: u64,
    pub warnings: Vec<String>,
}

impl Reply {
    /// `options` is the result of `config.items`. This looks at files, so it may block.
    pub fn new(folder: PathBuf, mut options: Value, logged: &str) -> Result<Self, String> {
        let id = python_text(&options["id"]).parse().map_err(|error| format!("the minion's id: {error}"))?;
        let modules = grain_modules(&options);
        let mut faults = log::faults(logged, &folder, &Stamps::of(&modules));
        let mine_options = mine_options(&options["consul_mine"]).unwrap_or_else(|cause| {
            faults.insert(Fault { kind: FaultKind::Config, cause });
            MineOptions::default()
        });
        let master_key = (path(&options["pki_dir"]).filter(|_| options["master_type"] != "disable"))
            .map(|keys| keys.join("minion_master.pub"));

        let mut files = super::usual_files(&folder);
        files.extend(includes(&options).map(|pattern| folder.join(pattern)));
        files.extend(log::files_read(logged));
        let edited_ms = Stamps::of(files.iter().filter(|file| !file.ends_with("grains"))).newest_ms();
        files.extend(modules.into_iter().chain([id_file(&options)]));
        files.extend(path(&options["cachedir"]).map(|cache| cache.join(GRAINS_LOADED)));
        files.extend(master_key.clone());

        let minutes = options["mine_interval"].as_f64().filter(|minutes| *minutes != 60.0);
        let minutes = minutes.filter(|minutes| (0.001..=MINUTES_IN_A_YEAR).contains(minutes));
        let mut warnings = Vec::new();
        let answer = Answer {
            folder,
            boot: clock::boot_id(),
            edited_ms,
            id: Some(id),
            functions: functions(&options, &mut warnings),
            options: mine_options,
            mine_interval: minutes.map(|minutes| Duration::from_secs_f64(minutes * 60.0)),
            id_file: Some(id_file(&options)),
            has_master: master_key.as_ref().is_some_and(|key| key.is_file()),
            master_key,
            faults,
            ..Answer::default()
        };
        let Value::Object(grains) = options["grains"].take() else {
            return Err("Salt gave no grains".into());
        };
        Ok(Self { answer, grains, files, asked_ms: 0, warnings })
    }
}

impl Answer {
    /// A file that Salt skipped.
    pub fn broken_file(&self) -> Option<&Fault> {
        self.faults.iter().find(|fault| fault.kind != FaultKind::GrainModule)
    }

    /// Takes the `last` answer's settings, if Salt has skipped a part of the config.
    pub fn keep_settings_from(&mut self, last: &Self) {
        if self.faults.iter().any(|fault| fault.kind == FaultKind::Config) {
            self.id = last.id.clone();
            self.functions = last.functions.clone();
            self.options = last.options.clone();
            self.mine_interval = last.mine_interval;
        }
    }

    /// Fills in from the `last` answer the grains that a fault has taken out of this one.
    pub fn keep_grains_from(&mut self, last: &Self) {
        if self.faults.is_empty() {
            return;
        }
        // A grain that goes while the faults stay the same was removed on purpose.
        let is_new = !self.faults.is_subset(&last.faults);
        let lost = last.grains.names().filter(|name| !self.grains.has(name));
        self.kept = lost.filter(|name| is_new || last.kept.contains(*name)).cloned().collect();
        for name in &self.kept {
            self.grains
                .grains
                .extend(last.grains.grains.get(name).map(|value| (name.clone(), value.clone())));
            let withheld = last.grains.withheld.get(name).map(|paths| (name.clone(), paths.clone()));
            self.grains.withheld.extend(withheld);
        }
    }

    pub fn function(&self, name: &FunctionName) -> Option<&Definition> {
        self.functions.as_ref()?.get(name)
    }
}

pub(super) fn id_file(options: &Value) -> PathBuf {
    path(&options["root_dir"]).unwrap_or_else(|| "/".into()).join("etc/salt/minion_id")
}

pub(super) fn includes(options: &Value) -> impl Iterator<Item = &str> {
    items(&options["default_include"]).iter().chain(items(&options["include"])).filter_map(Value::as_str)
}

fn grain_modules(options: &Value) -> Vec<PathBuf> {
    let synced = path(&options["extension_modules"]).map(|folder| folder.join("grains"));
    items(&options["grains_dirs"])
        .iter()
        .filter_map(path)
        .chain(synced)
        .map(|folder| folder.join("*"))
        .collect()
}

fn functions(options: &Value, warnings: &mut Vec<String>) -> Option<BTreeMap<FunctionName, Definition>> {
    let section = options.get("mine_functions")?;
    let mut written = Grains::new();
    for item in items(section).iter().filter(|_| options.get("mine_enabled").is_none_or(truthy)) {
        match item {
            Value::Object(entries) => written.extend(entries.clone()),
            Value::String(name) => _ = written.insert(name.clone(), Value::Null),
            _ => {}
        }
    }
    let define = |name: &str, entry| -> Result<_, String> {
        let name: FunctionName = name.parse().map_err(|error| format!("{error}"))?;
        let mut definition = Spelling::try_from(entry)?.define(&name);
        definition.call.drop_private_arguments();
        Ok((name, definition))
    };
    let defined = written.into_iter().filter_map(|(name, entry)| {
        let warn =
            |cause| warnings.push(format!("{name} in the minion's mine_functions is ignored: {cause}"));
        define(&name, entry).map_err(warn).ok()
    });
    Some(defined.collect())
}

/// Reads them as the extension does.
fn mine_options(section: &Value) -> Result<MineOptions, String> {
    let written = |key: &str| section.get(key).filter(|value| !value.is_null());
    let remember = written("remember").map(|value| {
        let truth = python_text(value).to_lowercase().parse();
        truth.map_err(|_| format!("consul_mine:remember is {value}; write true or false"))
    });
    let list = |key| {
        let refusal = |value| format!("consul_mine:{key} is {value}; write a list of globs");
        written(key).map(|value| globs(value).ok_or_else(|| refusal(value))).transpose()
    };
    Ok(MineOptions {
        remember: remember.transpose()?,
        master_only: list("master_only")?,
        public_grains: list("public_grains")?,
    })
}

/// A list, or text with commas.
fn globs(value: &Value) -> Option<Vec<String>> {
    let mut globs = Vec::new();
    for item in items(value) {
        if !(item.is_string() || item.is_number()) {
            return None;
        }
        globs.extend(python_text(item).split(',').map(|glob| glob.trim().to_owned()));
    }
    Some(globs)
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn path(value: &Value) -> Option<PathBuf> {
    value.as_str().map(PathBuf::from)
}
