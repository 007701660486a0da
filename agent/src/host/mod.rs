//! What this host should publish, from its config, its files, its collectors and what it was told. No I/O.

mod import;
mod intake;
mod limits;
mod master_only;
mod merge;
mod runs;
mod said;
mod schedule;
mod slot;
mod values;

use std::sync::Arc;

use consul_mine_layout::HostId;
use consul_mine_target::{Grains, grain_at};
pub use import::{Import, Listing, Report};
pub use merge::{Merged, Source, master_only};
pub use runs::{Job, Runs};
pub use schedule::Lane;
pub use slot::Change;
use tokio::time::Instant;

use crate::collect::{Context, Names, SaltCall};
use crate::config::Config;
use crate::files::Reading;
use crate::state::Saved;

/// What the agent finds out by itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Native {
    /// The kernel's id for this boot.
    pub boot: String,
    pub names: Names,
    pub system: Grains,
    pub network: Grains,
}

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
    pub fn new(
        id: HostId,
        config: Arc<Config>,
        reading: &Reading,
        native: Native,
        before: Saved,
    ) -> Result<Self, String> {
        let mut saved = with_files(&before, &config, reading);
        saved.names = Some(native.names.clone());
        let merged = merge(&id, &config, &native, &saved)?;
        let mut runs = Runs::new(fastrand::u64(..));
        runs.jitter.has_master = reading.has_master;
        let mut host = Self { id, config, native, has_unsaved: saved != before, saved, merged, runs };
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
    pub fn set_files(&mut self, config: Arc<Config>, reading: &Reading) -> Result<(), String> {
        self.runs.jitter.has_master = reading.has_master;
        if config == self.config && reading.files == self.saved.files {
            return Ok(());
        }
        let saved = with_files(&self.saved, &config, reading);
        let merged = merge(&self.id, &config, &self.native, &saved)?;
        self.has_unsaved |= saved != self.saved;
        (self.config, self.saved) = (config, saved);
        self.set_merged(merged);
        Ok(())
    }

    pub fn set_native(&mut self, native: Native) -> Result<(), String> {
        let merged = merge(&self.id, &self.config, &native, &self.saved)?;
        if native.network != self.native.network {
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
            let merged = merge(&self.id, &self.config, &self.native, &saved)?;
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
        let (listing, names) = (report.listing, report.succeeded());
        let (saved, refusals) = intake::take(self, report);
        self.set_saved(saved, save)?;
        let now = Instant::now();
        match listing {
            Listing::AllMineFunctions => {
                self.runs.restore_markers();
                let is_reported = |name: &_| {
                    self.merged.functions.get(name).is_some_and(|f| f.source == Source::MinionReport)
                };
                self.runs.rerun(|name, _| names.contains(name) && is_reported(name), now);
            }
            Listing::SentValues | Listing::DeliberateValue => {
                names.iter().for_each(|name| self.runs.make_way(name, now))
            }
        }
        Ok(refusals)
    }

    /// Ends a drain whose time is up, and says whether it did.
    pub fn end_drain_at(&mut self, unix_time: u64) -> bool {
        let ended = self.saved.drain.take_if(|drain| drain.until.is_some_and(|until| until <= unix_time));
        self.has_unsaved |= ended.is_some();
        ended.is_some()
    }

    pub fn context(&self) -> Context {
        Context {
            grains: self.merged.grains.clone(),
            salt: SaltCall {
                program: self.config.salt_call.clone(),
                config_dir: self.config.salt_dir.clone(),
                master_key: self.saved.files.minion.master_key.clone(),
            },
            ignored: self.config.ignored.clone(),
            names: self.native.names.clone(),
        }
    }

    /// The paths in `require_grains` that the host lacks. While there are any, it stays out of the mine.
    pub fn missing_grains(&self) -> Vec<&str> {
        let grains = &self.merged.grains;
        let is_missing = |path: &&str| grain_at(grains, path).is_none() && !grains.contains_key(*path);
        self.config.require_grains.iter().map(String::as_str).filter(is_missing).collect()
    }

    fn set_merged(&mut self, merged: Merged) {
        if merged.grains != self.merged.grains {
            self.runs.rerun(|_, call| call.reads_grains(), Instant::now());
        }
        self.merged = merged;
        self.define_functions();
    }

    fn define_functions(&mut self) {
        let pace = |name: &_| self.config.pace(name, self.saved.files.minion.mine_interval);
        self.runs.define(&self.merged, pace, Instant::now());
        self.note_makers();
    }
}

fn merge(id: &HostId, config: &Config, native: &Native, saved: &Saved) -> Result<Merged, String> {
    merge::merge(&merge::Sources { id, config, files: &saved.files, native, saved })
}

fn with_files(saved: &Saved, config: &Config, reading: &Reading) -> Saved {
    let mut saved = Saved { secret_rules: config.secret_rules.clone(), ..saved.clone() };
    said::take_files(&mut saved, reading.files.clone(), reading.edited_ms);
    saved
}

#[cfg(test)]
mod tests;
