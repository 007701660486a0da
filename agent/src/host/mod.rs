//! What this host should publish, from its config, Salt, its collectors and what it was told. No I/O.

mod grains;
mod limits;
mod merge;
pub mod minion;
mod report;
mod runs;
mod schedule;
mod values;

use std::sync::Arc;

use consul_mine_layout::HostId;
use consul_mine_target::grain_at;
use merge::Sources;
pub use merge::{Merged, Native, Source};
pub use report::{Import, Listing, REPORT_VERSION, Report};
pub use runs::{Job, Runs};
pub use schedule::{HealthChange, Runner};
use tokio::time::Instant;

use crate::collect::{Call, Context};
use crate::config::Config;
use crate::salt;
use crate::state::Saved;

#[derive(Clone)]
pub struct Host {
    id: HostId,
    config: Arc<Config>,
    native: Native,
    saved: Saved,
    merged: Merged,
    pub runs: Runs,
    /// The state has changed by something that nobody was promised, so it is saved when it can be.
    pub has_unsaved: bool,
}

impl Host {
    pub fn new(id: HostId, config: Arc<Config>, native: Native, mut saved: Saved) -> Result<Self, String> {
        saved.names = Some(native.names.clone());
        let merged = merge::merge(&Sources { id: &id, config: &config, native: &native, saved: &saved })?;
        let runs = Runs::new(fastrand::u64(..));
        let mut host = Self { id, config, native, saved, merged, runs, has_unsaved: true };
        host.define_functions();
        Ok(host)
    }

    pub fn id(&self) -> &HostId {
        &self.id
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn native(&self) -> &Native {
        &self.native
    }

    pub fn saved(&self) -> &Saved {
        &self.saved
    }

    pub fn merged(&self) -> &Merged {
        &self.merged
    }

    /// Like the other setters, this changes nothing if the grains would no longer fit in Consul.
    pub fn set_inputs(&mut self, config: Arc<Config>, saved: Saved) -> Result<(), String> {
        let merged = merge::merge(&Sources { config: &config, saved: &saved, ..self.sources() })?;
        self.has_unsaved |= saved != self.saved;
        (self.config, self.saved) = (config, saved);
        self.set_merged(merged);
        Ok(())
    }

    pub fn set_native(&mut self, native: Native) -> Result<(), String> {
        let merged = merge::merge(&Sources { native: &native, ..self.sources() })?;
        if (&native.network, native.address) != (&self.native.network, self.native.address) {
            self.runs.rerun(|_, call| call.reads_network(), Instant::now());
        }
        if native.names != self.native.names {
            (self.saved.names, self.has_unsaved) = (Some(native.names.clone()), true);
        }
        self.native = native;
        self.set_merged(merged);
        Ok(())
    }

    /// `save` has to make the new state durable before any of it is published.
    pub fn set_saved(
        &mut self,
        saved: Saved,
        save: impl FnOnce(&Saved) -> Result<(), String>,
    ) -> Result<(), String> {
        if saved != self.saved {
            let merged = merge::merge(&Sources { saved: &saved, ..self.sources() })?;
            save(&saved)?;
            (self.saved, self.has_unsaved) = (saved, false);
            self.set_merged(merged);
        }
        Ok(())
    }

    /// Takes a report, and returns why any part of it was refused.
    pub fn take_report(
        &mut self,
        report: Report,
        save: impl FnOnce(&Saved) -> Result<(), String>,
    ) -> Result<Vec<String>, String> {
        let (defines_functions, names) = (report.defines_functions(), report.succeeded());
        let collected_bytes = |name: &_| self.runs.collected_bytes(name);
        let (saved, refusals) = minion::with_report(&self.sources(), &self.merged, collected_bytes, report);
        self.set_saved(saved, save)?;
        let now = Instant::now();
        if defines_functions {
            self.runs.restore_markers();
            let is_reported =
                |name: &_| self.merged.functions.get(name).is_some_and(|f| f.source == Source::MinionReport);
            self.runs.rerun(|name, _| names.contains(name) && is_reported(name), now);
        } else {
            names.iter().for_each(|name| self.runs.make_way(name, now));
        }
        Ok(refusals)
    }

    /// Ends a drain whose time is up, and says whether it did.
    pub fn end_drain(&mut self, unix_time: u64, uptime_ms: fn() -> Option<u64>) -> bool {
        let ended = self.saved.drain.take_if(|drain| drain.is_over(unix_time, &self.native.boot, uptime_ms));
        self.has_unsaved |= ended.is_some();
        ended.is_some()
    }

    pub fn note_undone_eviction(&mut self, is_undone: bool) {
        self.has_unsaved |= std::mem::replace(&mut self.saved.eviction_undone, is_undone) != is_undone;
    }

    pub fn context(&self, call: &Call) -> Context {
        let grains = match call.function.as_str() {
            "grains.items" => self.merged.grains.public.clone(),
            _ if call.reads_grains() => self.merged.grains.unsecret.clone(),
            _ => Default::default(),
        };
        let salt = salt::program(&self.config, self.saved.answer.as_ref());
        Context { grains, salt, ignored: self.config.ignored.clone(), names: self.native.names.clone() }
    }

    /// Whether the host is a minion whose grains are unknown. It then stays out of the mine, since a missing
    /// grain would match every `not`.
    pub fn awaits_salt(&self) -> bool {
        let reported = &self.saved.reported.grains.grains;
        let has_reported = !reported.is_empty() && reported.get("id").is_none_or(|id| id == self.id.as_str());
        self.saved.is_minion && self.saved.answer.is_none() && !has_reported
    }

    /// The paths in `require_grains` that the host lacks. While there are any, it stays out of the mine.
    pub fn missing_grains(&self) -> Vec<&str> {
        let grains = &self.merged.grains.unsecret;
        let is_missing = |path: &&str| grain_at(grains, path).is_none() && !grains.contains_key(*path);
        self.config.require_grains.iter().map(String::as_str).filter(is_missing).collect()
    }

    fn sources(&self) -> Sources<'_> {
        Sources { id: &self.id, config: &self.config, native: &self.native, saved: &self.saved }
    }

    fn set_merged(&mut self, merged: Merged) {
        if merged.grains != self.merged.grains {
            self.runs.rerun(|_, call| call.reads_grains(), Instant::now());
        }
        self.merged = merged;
        self.define_functions();
    }

    fn define_functions(&mut self) {
        let answer = self.saved.answer.as_ref();
        self.runs.jitter.has_master = answer.is_some_and(|answer| answer.has_master);
        let pace = |name: &_| self.config.pace(name, answer.and_then(|answer| answer.mine_interval));
        self.runs.awaits_salt = self.awaits_salt();
        self.runs.define(&self.merged, pace, Instant::now());
        self.note_makers();
    }
}

#[cfg(test)]
mod tests;
