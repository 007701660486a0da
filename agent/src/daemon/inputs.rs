//! Reading the config and the grains again. Whatever is broken, the last good one stays in use.

use consul_mine_cli::Failure;
use consul_mine_target::Grains;
use sd_notify::NotifyState;
use tracing::{error, info};

use super::announce::{notify, notify_reloading};
use super::publishing::{Destination, Publishing};
use super::{Daemon, order};
use crate::host::{Host, NativeGrains};
use crate::{collect, config};

impl Daemon {
    pub(super) fn reload(&mut self) {
        notify_reloading();
        self.troubles.reload = self.try_reload().err().map(|failure| failure.message);
        match &self.troubles.reload {
            Some(cause) => error!("cannot reload, so the last good config stays in use: {cause}"),
            None => info!("reloaded"),
        }
        notify(&[NotifyState::Ready]);
    }

    fn try_reload(&mut self) -> Result<(), Failure> {
        let config = config::load(&self.flags).map_err(Failure::usage)?;
        let destination = Destination::new(&config, &self.connection)?;
        if config.id == self.host.config().id {
            self.host.set_config(config).map_err(Failure::usage)?;
            self.host.functions.rerun(|_, _| true);
        } else {
            let saved = self.dir.state(&config.id).load(&mut self.troubles.notices)?;
            self.host = Host::new(config, self.host.native().clone(), saved).map_err(Failure::usage)?;
            self.runs = Default::default();
        }
        self.troubles.grains = None;
        self.ask_system_grains();
        if let Some(farewell) = self.publishing.destination.farewell_for(&destination) {
            self.publishing.stop(farewell);
            let sessions = self.dir.sessions(&destination.identity.id, &mut self.troubles.notices)?;
            self.orders.send_modify(|last| *last = order(&self.host, last.revision));
            self.publishing = Publishing::start(destination, self.orders.subscribe(), sessions);
        }
        Ok(())
    }

    /// Says whether anything has changed.
    pub(super) fn poll(&mut self) -> bool {
        let edited = self.edits.settled(&self.host.config().watched);
        if edited {
            self.read_grains_files();
        }
        self.read_network() || edited
    }

    pub(super) fn read_grains_files(&mut self) {
        let mut config = self.host.config().clone();
        let outcome = config.reload_grains().map_err(|error| error.to_string()).and_then(|grains| {
            config.grains = grains;
            self.host.set_config(config)
        });
        self.troubles.grains = None;
        self.note_grains(outcome);
    }

    /// Says whether the addresses have changed.
    pub(super) fn read_network(&mut self) -> bool {
        let Ok(network) = collect::grains::network() else { return false };
        if network == self.host.native().network {
            return false;
        }
        let outcome =
            self.host.set_native(NativeGrains { network, system: self.host.native().system.clone() });
        self.note_grains(outcome);
        // The host's names often resolve only once it has an address.
        self.ask_system_grains();
        true
    }

    pub(super) fn ask_system_grains(&mut self) {
        if self.system_grains.is_empty() {
            self.system_grains.spawn_blocking(collect::grains::system);
        }
    }

    pub(super) fn take_system_grains(&mut self, system: Grains) {
        let outcome =
            self.host.set_native(NativeGrains { system, network: self.host.native().network.clone() });
        self.note_grains(outcome);
    }

    fn note_grains(&mut self, outcome: Result<(), String>) {
        if let Err(cause) = outcome
            && self.troubles.grains.as_ref() != Some(&cause)
        {
            error!("the last good grains stay in use: {cause}");
            self.troubles.grains = Some(cause);
        }
    }
}
