//! Which source defines each function.

use std::collections::BTreeMap;

use consul_mine_layout::{DEFAULT_FUNCTIONS, FunctionName};
use consul_mine_publish::Content;
use serde_json::json;

use super::{Source, Sources};
use crate::collect::{Call, Secrets};
use crate::config::{Definition, Digest};
use crate::host::master_only::MasterOnly;
use crate::host::said;
use crate::state::{Failing, Given, Payload, Times};

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub source: Source,
    /// `None` for what the first release saved.
    pub digest: Option<Digest>,
    pub work: Work,
}

/// Who makes the call.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    /// The agent. Until it has, it serves what Salt made of the same call before the machine booted.
    Run { call: Call, meanwhile: Option<Content> },
    /// The minion, which reports the outcome.
    Reported { content: Option<Content>, failing: Option<Failing>, times: Times },
    /// Nobody here: only the master has the value.
    Restricted,
}

/// Lowest first: the defaults, the minion's files, its report, `agent.yaml`. `allow_tgt` in any of them holds.
/// Also returns the names whose report was passed over as out of date.
pub fn merge(
    from: &Sources,
    master_only: &MasterOnly,
) -> (BTreeMap<FunctionName, Function>, Vec<FunctionName>) {
    let Sources { config, files, saved, .. } = from;
    let (mut functions, mut outdated) = (defaults(from), Vec::new());
    for (name, definition) in files.minion.enabled_functions() {
        functions.insert(name.clone(), Function::written(definition, Source::MinionConfig));
    }
    let origin = &saved.reported.functions_origin;
    for (name, given) in &saved.minion_functions {
        if is_outdated(from, name, given) {
            outdated.push(name.clone());
            continue;
        }
        let reported = Function::reported(given, &config.secrets);
        match functions.get_mut(name) {
            // A minion that has not reported since the boot may never do so again.
            Some(written)
                if written.source == Source::MinionConfig && origin.is_before_boot(&from.native.boot) =>
            {
                written.start_from(reported);
            }
            _ => _ = functions.insert(name.clone(), reported),
        }
    }
    for (name, definition) in config.functions.iter().flatten() {
        functions.insert(name.clone(), Function::written(definition, Source::AgentConfig));
    }
    for (name, function) in &mut functions {
        if has_allow_tgt(from, name) || master_only.lists(name) {
            function.work = Work::Restricted;
        }
    }
    (functions, outdated)
}

pub fn sent(
    from: &Sources,
    functions: &BTreeMap<FunctionName, Function>,
    master_only: &MasterOnly,
) -> BTreeMap<FunctionName, (Content, Times)> {
    let entries = from.saved.sent.iter().filter_map(|(name, given)| {
        let is_restricted = match functions.get(name) {
            Some(function) => function.work == Work::Restricted,
            None if given.is_deliberate => has_allow_tgt(from, name) || master_only.lists(name),
            None => has_allow_tgt(from, name) || master_only.covers_undefined(name),
        };
        let content = if is_restricted { Content::Restricted } else { content(given, &from.config.secrets)? };
        Some((name.clone(), (content, given.times)))
    });
    entries.collect()
}

/// Whether the minion reported a function before it had read what its files now say.
fn is_outdated(Sources { files, saved, .. }: &Sources, name: &FunctionName, given: &Given) -> bool {
    let origin = &saved.reported.functions_origin;
    // In Salt the config beats pillar, so a minion that has read a definition reports that very one.
    let written = files.minion.enabled_function(name);
    let contradicts = written.is_some_and(|written| {
        said::is_comparable(Some(written), given, origin) && given.digest != Some(written.digest())
    });
    contradicts
        || saved.edits.functions.is_outdated(name.as_str(), &json!(given.digest), origin)
        || saved.edits.options.is_outdated(said::MINE_ENABLED, &json!(true), origin)
}

fn defaults(Sources { config, files, saved, .. }: &Sources) -> BTreeMap<FunctionName, Function> {
    if files.minion.functions.is_some() || config.functions.is_some() {
        return BTreeMap::new();
    }
    let names = DEFAULT_FUNCTIONS.into_iter().filter(|name| !saved.retired_defaults.contains(*name));
    let functions = names.filter_map(|name| {
        let definition = Definition { call: Call::new(name), restricted: false };
        Some((name.parse().ok()?, Function::written(&definition, Source::Default)))
    });
    functions.collect()
}

/// Even a source that is out of date or switched off counts here, since a secret cannot be taken back.
fn has_allow_tgt(Sources { config, files, saved, .. }: &Sources, name: &FunctionName) -> bool {
    let mut written = files.minion.functions.iter().chain(&config.functions).filter_map(|all| all.get(name));
    written.any(|definition| definition.restricted)
        || saved.minion_functions.get(name).is_some_and(|given| given.payload == Payload::Restricted)
}

/// Screened once more, since the list of secrets may have grown since the value was saved.
fn content(given: &Given, secrets: &Secrets) -> Option<Content> {
    match &given.payload {
        Payload::Value(value) => Content::of(&secrets.screen(&given.call, value.clone())).ok(),
        Payload::Restricted => Some(Content::Restricted),
        Payload::Collect | Payload::Nothing => None,
    }
}

impl Function {
    pub fn call(&self) -> Option<&Call> {
        match &self.work {
            Work::Run { call, .. } => Some(call),
            Work::Reported { .. } | Work::Restricted => None,
        }
    }

    fn written(definition: &Definition, source: Source) -> Self {
        let work = Work::Run { call: definition.call.clone(), meanwhile: None };
        Self { source, digest: Some(definition.digest()), work }
    }

    fn reported(given: &Given, secrets: &Secrets) -> Self {
        if given.payload == Payload::Collect {
            return Self::written(
                &Definition { call: given.call.clone(), restricted: false },
                Source::MinionReport,
            );
        }
        let work = Work::Reported {
            content: content(given, secrets),
            failing: given.failing.clone(),
            times: given.times,
        };
        Self { source: Source::MinionReport, digest: given.digest.clone(), work }
    }

    fn start_from(&mut self, old: Self) {
        if let (Work::Run { meanwhile, .. }, Work::Reported { content, .. }) = (&mut self.work, old.work)
            && (old.digest.is_none() || old.digest == self.digest)
        {
            *meanwhile = content;
        }
    }
}
