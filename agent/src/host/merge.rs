//! The one place that decides between the sources. No I/O.
//!
//! Each source is kept whole, so any of them can change or go, and the merge is simply made again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use consul_mine_layout::{DEFAULT_FUNCTIONS, FunctionName, HostId};
use consul_mine_publish::{Content, Desired};
use consul_mine_target::{Glob, Grains};
use serde::{Deserialize, Serialize};

use super::grains::{self, MergedGrains};
use super::limits;
use crate::collect::{Call, Names, Secrets};
use crate::config::{Config, Definition, Digest};
use crate::salt::MineOptions;
use crate::state::{Failing, Given, Payload, Saved, Times};

/// Where a grain or a function came from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Native,
    Default,
    Salt,
    MinionConfig,
    MinionReport,
    GrainsFile,
    AgentConfig,
    Flag,
    Sent,
}

/// What the agent finds out by itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Native {
    /// The kernel's id for this boot.
    pub boot: String,
    pub names: Names,
    pub system: Grains,
    pub network: Grains,
    /// That of the default route.
    pub address: Option<IpAddr>,
}

#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub id: &'a HostId,
    pub config: &'a Config,
    pub native: &'a Native,
    pub saved: &'a Saved,
}

#[derive(Clone)]
pub struct Merged {
    pub grains: MergedGrains,
    pub functions: BTreeMap<FunctionName, Function>,
    pub sent: BTreeMap<FunctionName, (Content, Times)>,
    /// The functions of the minion's config that only its report can publish.
    pub waiting: Vec<FunctionName>,
    /// The functions that the minion reports as they were before an edit of its config.
    pub outdated: Vec<FunctionName>,
    /// Names that the host's record has no room for.
    pub crowded_out: BTreeSet<FunctionName>,
    pub options: Options,
    /// The filter of `agent.yaml`, less what any source's `public_grains` lifts.
    pub secrets: Secrets,
    /// All but the functions.
    pub desired: Desired,
}

/// The options in force, from `agent.yaml`, the minion's config and its report.
#[derive(Clone, PartialEq)]
pub struct Options {
    pub remember: Option<bool>,
    pub master_only: MasterOnly,
    pub public_grains: Vec<String>,
}

/// The names whose values only the Salt master may hold: globs, less those that start with `!`.
#[derive(Clone, PartialEq)]
pub struct MasterOnly {
    globs: Vec<Glob>,
    exceptions: Vec<Glob>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub source: Source,
    pub digest: Option<Digest>,
    pub work: Work,
}

/// Who makes the call.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    /// The agent.
    Run(Call),
    /// The minion, which reports the outcome.
    Reported { content: Option<Content>, failing: Option<Failing>, times: Times },
    /// Nobody here: only the master has the value.
    Restricted,
}

/// Fails if the grains do not fit in Consul.
pub fn merge(from: &Sources) -> Result<Merged, String> {
    let options = Options::of(from.config.remember, &from.config.secret_rules.public, from.saved);
    let secrets = from.config.secrets.with_public(&options.public_grains);
    let grains = grains::merge(from, &options.public_grains, &secrets);
    let mut desired = Desired::new(&grains.public, &grains.withheld)?;
    desired.set_private_grains(&grains.private);
    desired.remember = options.remember.into();
    // An address that the grains leave out stays out here too.
    let addresses = ["ipv4", "ipv6"].iter().filter_map(|name| grains.public.get(*name)?.as_array()).flatten();
    let address = from.native.address.map(|address| address.to_string());
    desired.address = address.filter(|address| addresses.into_iter().any(|listed| listed == address));

    let (mut functions, outdated) = functions(from, &secrets);
    let written = from.saved.answer.iter().flat_map(|answer| answer.functions.iter().flatten());
    let mut waiting = Vec::new();
    for (name, definition) in written.filter(|(_, definition)| !definition.call.shows_nothing_private()) {
        if is_restricted(from, &options, name) {
            functions
                .entry(name.clone())
                .or_insert_with(|| Function::written(definition, Source::MinionConfig));
        } else if !functions.contains_key(name) && !from.saved.sent.contains_key(name) {
            waiting.push(name.clone());
        }
    }
    for (_, function) in functions.iter_mut().filter(|(name, _)| is_restricted(from, &options, name)) {
        function.work = Work::Restricted;
    }
    let sent = from.saved.sent.iter().filter_map(|(name, given)| {
        let is_unasked = !given.is_deliberate && given.clearance.is_none() && !is_defined(from, name);
        let is_restricted =
            is_restricted(from, &options, name) || (is_unasked && options.master_only.covers_unasked(name));
        let content = if is_restricted { Content::Restricted } else { content(given, &secrets)? };
        Some((name.clone(), (content, given.times)))
    });
    let sent: BTreeMap<_, _> = sent.collect();
    // As in Salt, what `mine.send` gave lasts until the next `mine.update`. A default gives way for good.
    for (name, function) in functions.iter_mut().filter(|(_, function)| function.call().is_some()) {
        let gives_way = |given: &Given| match function.source {
            Source::MinionConfig | Source::MinionReport => !given.is_deliberate,
            source => source == Source::Default,
        };
        if from.saved.sent.get(name).is_some_and(gives_way) {
            function.work = Work::Reported { content: None, failing: None, times: Times::default() };
        }
    }
    let only_sent = sent.keys().filter(|name| !functions.contains_key(*name));
    let crowded_out = limits::crowded_out(functions.keys().chain(only_sent));
    Ok(Merged { grains, functions, sent, waiting, outdated, crowded_out, options, secrets, desired })
}

/// Lowest first: the defaults, the minion's config, its report, `agent.yaml`. Also returns the names whose report
/// was passed over as out of date.
fn functions(from: &Sources, secrets: &Secrets) -> (BTreeMap<FunctionName, Function>, Vec<FunctionName>) {
    let Sources { config, saved, .. } = from;
    let written = saved.answer.as_ref().and_then(|answer| answer.functions.as_ref());
    let (mut functions, mut outdated) = (BTreeMap::new(), Vec::new());
    if written.is_none() && config.functions.is_none() {
        let names =
            DEFAULT_FUNCTIONS.into_iter().filter(|name| !saved.reported.ended_defaults.contains(*name));
        functions.extend(names.filter_map(|name| {
            let definition = Definition { call: Call::new(name), restricted: false };
            Some((name.parse().ok()?, Function::written(&definition, Source::Default)))
        }));
    }
    for (name, definition) in written.into_iter().flatten().filter(|(_, it)| it.call.shows_nothing_private())
    {
        functions.insert(name.clone(), Function::written(definition, Source::MinionConfig));
    }
    for (name, given) in &saved.reported.functions {
        // A value counts however old its process, unless the agent now makes that name's call itself.
        let is_rewritten = functions.get(name).is_some_and(|written| written.source == Source::MinionConfig);
        if (given.payload == Payload::Collect || is_rewritten)
            && saved.reported.functions_origin.predates(saved.edits.functions.get(name.as_str()))
        {
            outdated.push(name.clone());
        } else {
            let is_deleted = saved.deleted.contains(name);
            functions.insert(name.clone(), Function::reported(given, is_deleted, secrets));
        }
    }
    for (name, definition) in config.functions.iter().flatten() {
        functions.insert(name.clone(), Function::written(definition, Source::AgentConfig));
    }
    (functions, outdated)
}

/// What each source that has a definition of `name` says about `allow_tgt`.
fn restrictions(Sources { config, saved, .. }: &Sources, name: &FunctionName) -> [Option<bool>; 3] {
    [
        config.functions.as_ref().and_then(|all| Some(all.get(name)?.restricted)),
        saved.answer.as_ref().and_then(|answer| Some(answer.function(name)?.restricted)),
        saved.reported.functions.get(name).map(|given| given.payload == Payload::Restricted),
    ]
}

pub fn is_defined(from: &Sources, name: &FunctionName) -> bool {
    restrictions(from, name) != [None; 3]
}

/// Even a source that is outranked or out of date counts here, since a secret cannot be taken back.
fn is_restricted(from: &Sources, options: &Options, name: &FunctionName) -> bool {
    restrictions(from, name).contains(&Some(true)) || options.master_only.lists(name)
}

/// Screened once more, since the list of secrets may have grown since the value was saved.
fn content(given: &Given, secrets: &Secrets) -> Option<Content> {
    match super::report::screen(&given.call, given.payload.clone(), given.clearance, secrets) {
        Payload::Value(json) => Some(Content::Value(json.text().as_bytes().into())),
        Payload::Restricted => Some(Content::Restricted),
        Payload::Collect | Payload::Nothing => None,
    }
}

impl Options {
    /// `remember` and `public_grains` are those of `agent.yaml`.
    pub fn of(remember: Option<bool>, public_grains: &[String], saved: &Saved) -> Self {
        let written = saved.answer.as_ref().map(|answer| answer.options.clone()).unwrap_or_default();
        let counts = |name: &str| !saved.reported.options_origin.predates(saved.edits.options.get(name));
        let MineOptions { remember: reported, master_only, public_grains: public } = &saved.reported.options;
        let both = |name, written: Option<Vec<String>>, reported: &Option<Vec<String>>| -> BTreeSet<String> {
            written.into_iter().chain(reported.clone().filter(|_| counts(name))).flatten().collect()
        };
        let mut public = both("public_grains", written.public_grains, public);
        public.extend(public_grains.iter().cloned());
        Self {
            remember: remember.or(written.remember).or(reported.filter(|_| counts("remember"))),
            master_only: MasterOnly::new(&both("master_only", written.master_only, master_only)),
            public_grains: public.into_iter().collect(),
        }
    }
}

impl MasterOnly {
    fn new(entries: &BTreeSet<String>) -> Self {
        Self {
            globs: entries
                .iter()
                .filter(|entry| !entry.starts_with('!'))
                .map(|glob| Glob::new(glob))
                .collect(),
            exceptions: entries.iter().filter_map(|entry| entry.strip_prefix('!')).map(Glob::new).collect(),
        }
    }

    pub fn lists(&self, name: &FunctionName) -> bool {
        self.globs.iter().any(|glob| glob.matches(name.as_str())) && !self.excepts(name)
    }

    /// For a value that nobody has cleared, under a name that no `mine_functions` has. Salt 3006 sends
    /// `docker.ps` unasked, with the environment of every container.
    pub fn covers_unasked(&self, name: &FunctionName) -> bool {
        name.as_str() == "docker.ps" && !self.excepts(name)
    }

    fn excepts(&self, name: &FunctionName) -> bool {
        self.exceptions.iter().any(|glob| glob.matches(name.as_str()))
    }
}

impl Function {
    pub fn call(&self) -> Option<&Call> {
        match &self.work {
            Work::Run(call) => Some(call),
            Work::Reported { .. } | Work::Restricted => None,
        }
    }

    fn written(definition: &Definition, source: Source) -> Self {
        Self { source, digest: Some(definition.digest()), work: Work::Run(definition.call.clone()) }
    }

    /// As in Salt, a function that was deleted stays so until the next `mine.update`.
    fn reported(given: &Given, is_deleted: bool, secrets: &Secrets) -> Self {
        if given.payload == Payload::Collect && given.call.shows_nothing_private() && !is_deleted {
            let definition = Definition { call: given.call.clone(), restricted: false };
            return Self::written(&definition, Source::MinionReport);
        }
        let Given { failing, times, digest, .. } = given.clone();
        let work = Work::Reported { content: content(given, secrets), failing, times };
        Self { source: Source::MinionReport, digest, work }
    }
}

impl Source {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Native => "the agent itself",
            Self::Default => "the defaults",
            Self::Salt => "Salt",
            Self::MinionConfig => "the minion's config",
            Self::MinionReport => "the minion's report",
            Self::GrainsFile => "grains_file",
            Self::AgentConfig => "agent.yaml",
            Self::Flag => "--grain",
            Self::Sent => "send",
        }
    }
}
