//! What this host should publish, from its config, its collectors and what it was told. No I/O.

mod functions;
mod import;
mod sources;

use std::sync::Arc;

use consul_mine_target::Grains;
pub use functions::{Functions, Job};
pub use import::{Entry, Import};
use serde_json::Value;

use crate::collect::{self, Context};
use crate::config::Config;
use crate::publish::{Content, Desired};
use crate::state::Saved;

/// The grains that the agent finds out by itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NativeGrains {
    pub system: Grains,
    pub network: Grains,
}

pub struct Host {
    config: Config,
    native: NativeGrains,
    saved: Saved,
    grains: Merged,
    pub functions: Functions,
}

struct Merged {
    grains: Arc<Grains>,
    secrets_left_out: Vec<String>,
    desired: Desired,
}

impl Host {
    pub fn new(config: Config, native: NativeGrains, saved: Saved) -> Result<Self, String> {
        let grains = merge(&config, &native, &saved)?;
        let mut host = Self { config, native, saved, grains, functions: Functions::default() };
        host.configure_functions();
        Ok(host)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn native(&self) -> &NativeGrains {
        &self.native
    }

    pub fn saved(&self) -> &Saved {
        &self.saved
    }

    pub fn grains(&self) -> &Grains {
        &self.grains.grains
    }

    pub fn secrets_left_out(&self) -> &[String] {
        &self.grains.secrets_left_out
    }

    /// Like the other setters, this changes nothing if the grains would no longer fit in Consul.
    pub fn set_config(&mut self, config: Config) -> Result<(), String> {
        self.set_grains(merge(&config, &self.native, &self.saved)?);
        self.config = config;
        self.configure_functions();
        Ok(())
    }

    pub fn set_native(&mut self, native: NativeGrains) -> Result<(), String> {
        self.set_grains(merge(&self.config, &native, &self.saved)?);
        if native.network != self.native.network {
            self.functions.rerun(|_, call| call.reads_network());
        }
        self.native = native;
        Ok(())
    }

    /// `save` has to make the new state durable before any of it is published.
    pub fn set_saved(
        &mut self,
        saved: Saved,
        save: impl FnOnce(&Saved) -> Result<(), String>,
    ) -> Result<(), String> {
        if saved != self.saved {
            let grains = merge(&self.config, &self.native, &saved)?;
            save(&saved)?;
            self.set_grains(grains);
            self.saved = saved;
            self.configure_functions();
        }
        Ok(())
    }

    /// Takes the outcome of a run. Returns true if the new value replaced a sent one, which changes the state.
    pub fn finish(&mut self, job: &Job, outcome: Result<Value, collect::Error>, unix_time: u64) -> bool {
        let screened = outcome.map(|value| self.config.secrets.screen(&job.call, value));
        let content = screened.map_err(|error| error.to_string()).and_then(|value| Content::of(&value));
        let succeeded = content.is_ok();
        let replaces = self.functions.finish(job, content, unix_time)
            && succeeded
            && self.saved.sent.remove(&job.name).is_some();
        if replaces {
            self.configure_functions();
        }
        replaces
    }

    pub fn context(&self) -> Context {
        Context { grains: self.grains.grains.clone(), salt: self.config.salt.clone() }
    }

    /// The names in `require_grains` that the host lacks. While there are any, it stays out of the mine.
    pub fn missing_grains(&self) -> Vec<&str> {
        let exists = |name: &str| {
            let mut steps = name.split(':');
            let nested = steps
                .next()
                .and_then(|top| steps.try_fold(self.grains().get(top)?, |value, step| value.get(step)));
            nested.is_some() || self.grains().contains_key(name)
        };
        self.config.require_grains.iter().map(String::as_str).filter(|name| !exists(name)).collect()
    }

    pub fn desired(&self) -> Desired {
        let mut desired = self.grains.desired.clone();
        desired.functions = self.functions.published();
        desired
    }

    fn set_grains(&mut self, merged: Merged) {
        if merged.grains != self.grains.grains {
            self.functions.rerun(|_, call| call.reads_grains());
        }
        self.grains = merged;
    }

    fn configure_functions(&mut self) {
        let sent =
            self.saved.sent.iter().filter_map(|(name, given)| {
                Some((name.clone(), sources::content(given, &self.config.secrets)?))
            });
        self.functions.configure(sources::resolve(&self.config, &self.saved), sent.collect(), &self.config);
    }
}

/// The minion's grains may be an hour old, so the live network grains and the files go over them.
fn merge(config: &Config, native: &NativeGrains, saved: &Saved) -> Result<Merged, String> {
    let layers = [&native.system, &saved.minion_grains, &native.network, &config.grains];
    let mut grains: Grains = layers.into_iter().flat_map(Grains::clone).collect();
    grains.insert("id".into(), config.id.as_str().into());
    let secrets_left_out = config.secrets.strip_grains(&mut grains);
    Ok(Merged { desired: Desired::new(&grains)?, grains: Arc::new(grains), secrets_left_out })
}

#[cfg(test)]
mod tests;
