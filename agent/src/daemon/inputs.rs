//! Taking on a new config, edited files and the machine's changes. Whatever is broken, the last good one stays.

use std::sync::Arc;

use consul_mine_cli::Failure;
use sd_notify::NotifyState;
use tokio::time::Instant;
use tracing::info;

use super::Daemon;
use super::destination::{Connection, Destination};
use super::follow::{Errand, Input, Loaded};
use super::machine::Survey;
use super::systemd::{notify, notify_reloading};
use super::troubles::Topic;
use crate::collect;
use crate::config::Config;
use crate::files::Reading;
use crate::host::{Host, Native};

impl Daemon {
    pub(super) fn ask_for_reload(&mut self) {
        notify_reloading();
        self.is_reloading = true;
        self.send_errand(Errand::Reload);
    }

    pub(super) fn send_errand(&self, errand: Errand) {
        // The follower ends only after this sender is dropped.
        let _ = self.errands.send(errand);
    }

    pub(super) fn take_input(&mut self, input: Input) {
        match input {
            Input::Request(asked) => self.answer(*asked),
            Input::Files(config, _) if config != *self.host.config() => {}
            Input::Files(config, read) => {
                let outcome =
                    read.and_then(|reading| self.adopt(config, reading).map_err(|failure| failure.message));
                if let Err(cause) = outcome {
                    self.note_broken_files(&[cause]);
                }
            }
            Input::Reloaded(loaded) => {
                let failure = loaded.and_then(|loaded| self.reload(*loaded)).err();
                let kept =
                    |failure| format!("cannot reload, so the last good config stays in use: {failure}");
                // Each reload that fails is logged, even if it fails as the last one did.
                self.troubles.set(Topic::Reload, None);
                self.troubles.set(Topic::Reload, failure.map(kept));
                self.is_reloading = false;
                notify(&[NotifyState::Ready]);
            }
        }
    }

    fn reload(&mut self, Loaded { config, connection, reading }: Loaded) -> Result<(), Failure> {
        self.adopt(config.clone(), reading.clone())?;
        self.send_errand(Errand::Follow(config, reading));
        let must_reconnect = connection.has_certificates();
        self.troubles.set(Topic::Variables, connection.settings.ignored_variables());
        self.aim_at(connection, must_reconnect);
        self.service.configure(self.host.config().ready.as_ref(), &self.destination.connection.client);
        self.host.runs.rerun(|_, _| true, Instant::now());
        self.read_network();
        self.machine.may_rename = true;
        self.survey_machine();
        info!("reloaded");
        Ok(())
    }

    /// Changes nothing if it fails.
    fn adopt(&mut self, config: Arc<Config>, reading: Arc<Reading>) -> Result<(), Failure> {
        let id = reading.files.id(&config, &self.machine.chosen_id).map_err(Failure::usage)?;
        if id == *self.host.id() {
            self.host.set_files(config, &reading).map_err(Failure::usage)?;
        } else {
            let (files, mut notices) = (self.store.files_of(&id)?, Vec::new());
            let (saved, _) = files.load(&mut notices)?;
            self.host =
                Host::new(id, config, &reading, self.host.native().clone(), saved).map_err(Failure::usage)?;
            info!("the id is now {}", self.host.id());
            self.store.switch_to(files);
            self.troubles.set(Topic::SetAside, notices);
            self.jobs = Default::default();
            self.aim_at(self.destination.connection.clone(), false);
        }
        self.note_reading(reading);
        Ok(())
    }

    pub(super) fn note_reading(&mut self, reading: Arc<Reading>) {
        self.note_broken_files(&reading.broken);
        self.troubles.set(Topic::FileWarnings, reading.warnings.iter().cloned());
        self.reading = reading;
    }

    fn note_broken_files(&mut self, causes: &[String]) {
        let kept = |cause| format!("the last good contents of a file stay in use: {cause}");
        self.troubles.set(Topic::BrokenFiles, causes.iter().map(kept));
    }

    fn aim_at(&mut self, connection: Connection, must_reconnect: bool) {
        let destination = Destination::new(connection, &self.host);
        if must_reconnect || !destination.is_like(&self.destination) {
            self.destination = Arc::new(destination);
        }
    }

    /// Says whether the addresses have changed.
    pub(super) fn read_network(&mut self) -> bool {
        let Ok(network) = collect::grains::network(&self.host.config().ignored) else { return false };
        if network == self.host.native().network {
            return false;
        }
        self.set_native(Native { network, ..self.host.native().clone() });
        // The host's names often resolve only once it has an address.
        self.survey_machine();
        true
    }

    pub(super) fn survey_machine(&mut self) {
        self.machine.ask(&self.host.native().names);
    }

    pub(super) fn take_survey(&mut self, Survey { names, system, is_renamed }: Survey) {
        self.set_native(Native { names, system, ..self.host.native().clone() });
        if is_renamed && !self.troubles.has(Topic::BrokenFiles) {
            self.take_input(Input::Files(self.host.config().clone(), Ok(self.reading.clone())));
        }
    }

    fn set_native(&mut self, native: Native) {
        let failure = self.host.set_native(native).err();
        self.troubles.set(
            Topic::NativeGrains,
            failure.map(|cause| format!("the last good grains stay in use: {cause}")),
        );
    }
}
