//! What a host has under each name, and how a run changes it.

use std::collections::BTreeMap;

use consul_mine_layout::{DEFAULT_FUNCTIONS, FunctionHealth, FunctionName, NoLongerPublished};
use consul_mine_publish::{Content, Desired, Function};
use serde_json::Value;
use tokio::time::Instant;

use super::merge::Work;
use super::{HealthChange, Host, Job, Runner, Source, limits};
use crate::collect;
use crate::state::{Failing, Saved, Times};

impl Host {
    /// Every name that is defined or was sent.
    pub fn names(&self) -> impl Iterator<Item = &FunctionName> {
        let defined = &self.merged.functions;
        defined.keys().chain(self.merged.sent.keys().filter(|name| !defined.contains_key(*name)))
    }

    pub fn failing(&self, name: &FunctionName) -> Option<&Failing> {
        self.runs.slot(name)?.failing.as_ref()
    }

    /// Whether a config or the minion says that only the master may have a value of this name.
    pub fn is_restricted(&self, name: &FunctionName) -> bool {
        match self.merged.functions.get(name) {
            Some(function) => function.work == Work::Restricted,
            None => self.merged.options.master_only.lists(name),
        }
    }

    /// Where the value of a name comes from, and when it last came.
    pub fn provenance(&self, name: &FunctionName) -> Option<(Source, Times)> {
        match self.merged.sent.get(name) {
            Some((_, times)) => Some((Source::Sent, *times)),
            None => self.runs.slot(name).map(|slot| (slot.function.source, slot.times)),
        }
    }

    /// What is to be published under each name.
    pub fn published(&self) -> BTreeMap<FunctionName, Function> {
        let names = self.names().filter(|name| !self.merged.crowded_out.contains(*name));
        let functions = names.filter_map(|name| {
            let failing_since = self.failing(name).map(|failing| failing.since);
            let health = FunctionHealth { failing_since, ..FunctionHealth::default() };
            Some((name.clone(), Function { content: self.content(name)?, health }))
        });
        functions.collect()
    }

    /// Says which names the host's record has no room for, if any.
    pub fn crowding(&self) -> Option<String> {
        let (first, count) = (self.merged.crowded_out.first()?, self.merged.crowded_out.len());
        Some(format!(
            "{count} name(s), such as {first}, are not published: the host has too many. Delete some"
        ))
    }

    /// Says which functions wait for the minion's report, if any.
    pub fn waiting_notice(&self) -> Option<String> {
        let names: Vec<_> = self.merged.waiting.iter().map(FunctionName::as_str).collect();
        (!names.is_empty()).then(|| {
            format!(
                "only the minion runs {}. To publish them, install the Salt extension and set consul_mine:mode to \
                 mirror or consul, or move them to agent.yaml",
                names.join(", ")
            )
        })
    }

    /// The host as if it were in service.
    pub fn desired(&self) -> Desired {
        let (mut desired, saved) = (self.merged.desired.clone(), &self.saved);
        desired.functions = self.published();
        for (name, function) in &desired.functions {
            let source = self.provenance(name).map(|(source, _)| source);
            let reported =
                saved.reported.functions.get(name).filter(|_| source == Some(Source::MinionReport));
            let clearance = saved.sent.get(name).or(reported).and_then(|given| given.clearance);
            if matches!(function.content, Content::Value(_)) && clearance.is_some_and(|it| it.is_inexact) {
                desired.inexact.insert(name.clone());
            }
            if !self.is_settled() && matches!(source, Some(Source::Default | Source::MinionConfig)) {
                desired.provisional.insert(name.clone());
            }
        }
        desired.settled = self.is_settled();
        if !desired.settled {
            desired.deleted =
                saved.deleted.iter().filter(|name| self.content(name).is_none()).cloned().collect();
        }
        desired
    }

    /// Whether Salt's mine holds no name of this host that the agent does not know.
    pub fn is_settled(&self) -> bool {
        let Saved { reported, answer, .. } = &self.saved;
        reported.is_settled || !reported.has_master.unwrap_or(answer.as_ref().is_some_and(|it| it.has_master))
    }

    /// What the host published before an upgrade, and now does only after a step by its operator.
    pub fn no_longer_published(&self, unix_time: u64) -> NoLongerPublished {
        let Some(upgrade) = self.saved.upgrade.as_ref().filter(|upgrade| unix_time < upgrade.until) else {
            return NoLongerPublished::default();
        };
        let is_lost = |name: FunctionName| match self.content(&name) {
            Some(content) => content == Content::Restricted,
            None if self.saved.deleted.contains(&name) => false,
            None if DEFAULT_FUNCTIONS.contains(&name.as_str()) => self.config.functions.is_none(),
            None => self.merged.waiting.contains(&name) || self.merged.functions.contains_key(&name),
        };
        let was_public = |name: &&String| upgrade.grains.as_ref().is_none_or(|names| names.contains(*name));
        // Salt's grains file is read only on a minion.
        let grains = &self.merged.grains;
        let is_unread = |name: &&String| !self.saved.is_minion && !grains.unsecret.contains_key(*name);
        let unread = upgrade.grains.iter().flatten().filter(is_unread);
        NoLongerPublished {
            functions: upgrade
                .functions
                .iter()
                .filter(|name| name.parse().is_ok_and(is_lost))
                .cloned()
                .collect(),
            grains: grains.private.iter().filter(was_public).chain(unread).cloned().collect(),
        }
    }

    /// Takes the outcome of a run.
    pub fn finish(
        &mut self,
        job: &Job,
        outcome: Result<Value, collect::Error>,
        unix_time: u64,
    ) -> Option<HealthChange> {
        if !self.runs.end(job) {
            return None;
        }
        if job.runner != Runner::Salt && matches!(outcome, Err(collect::Error::NeedsSalt(_))) {
            self.runs.hand_to_salt(&job.name, Instant::now());
            return None;
        }
        let content = outcome.map_err(|error| error.to_string()).and_then(|value| self.admit(job, value));
        if content.is_ok() && self.saved.sent.remove(&job.name).is_some() {
            self.merged.sent.remove(&job.name);
            self.has_unsaved = true;
        }
        let change = self.runs.finish(&job.name, content, unix_time);
        self.note_makers();
        change
    }

    fn admit(&self, job: &Job, mut value: Value) -> Result<Content, String> {
        // Whoever takes the first address of the default function means that of the default route.
        let is_default = self.merged.functions.get(&job.name).is_some_and(|it| it.source == Source::Default);
        if let (Value::Array(addresses), true, Some(first)) = (&mut value, is_default, self.native.address) {
            addresses.sort_by_key(|address| *address != first.to_string());
        }
        let content = Content::of(&self.merged.secrets.screen(&job.call, value))?;
        let size = |name| self.content(name).as_ref().map_or(0, limits::size);
        limits::grow(self.names().map(size).sum(), size(&job.name), limits::size(&content))?;
        Ok(content)
    }

    fn content(&self, name: &FunctionName) -> Option<Content> {
        if let Some((sent, _)) = self.merged.sent.get(name) {
            return Some(sent.clone());
        }
        let slot = self.runs.slot(name)?;
        if slot.failing.is_none() || slot.content.as_ref().is_some_and(|own| *own != Content::Pending) {
            return slot.content.clone();
        }
        // It fails and has no value. It is still listed, so that the failure can be seen, and what Consul
        // holds stays only if the same call made it.
        let is_same_call =
            self.saved.made_by.get(name).is_none_or(|maker| slot.function.digest.as_ref() == Some(maker));
        Some(if is_same_call { Content::Pending } else { Content::NoValue })
    }

    /// Keeps track of the definition behind each value, which outlives this process in Consul.
    pub(super) fn note_makers(&mut self) {
        let makers = self.merged.functions.iter().filter_map(|(name, function)| {
            let has_value = matches!(self.runs.slot(name)?.content, Some(Content::Value(_)));
            let maker = if has_value { function.digest.as_ref() } else { self.saved.made_by.get(name) };
            Some((name, maker?))
        });
        if !makers.clone().eq(&self.saved.made_by) {
            self.saved.made_by = makers.map(|(name, maker)| (name.clone(), maker.clone())).collect();
            self.has_unsaved = true;
        }
    }
}
