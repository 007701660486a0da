//! Taking on a new config, Salt's answer and the machine's changes. Whatever is broken, the last good one stays.

use std::sync::Arc;

use consul_mine_cli::Failure;
use consul_mine_target::Grains;
use sd_notify::NotifyState;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::Daemon;
use super::destination::{Connection, Destination};
use super::follow::{Follower, Input, Reading};
use super::systemd::{notify, notify_reloading};
use super::troubles::Topic;
use crate::collect::{self, Names};
use crate::config::Config;
use crate::gather::{self, PATIENCE};
use crate::host::{Host, Native, minion};
use crate::salt::Reply;
use crate::state::Saved;

impl Daemon {
    pub(super) fn ask_for_reload(&mut self) {
        notify_reloading();
        self.is_reloading = true;
        let (flags, inputs) = (self.flags.clone(), self.inputs.0.clone());
        let last_path = self.host.config().grains_file.clone();
        let load = async move {
            let (config, connection) = super::start::load_config(flags).await?;
            // The follower reads a file that it knows already, and keeps its last good contents.
            let grains = match config.grains_file.as_ref().filter(|_| config.grains_file != last_path) {
                Some(path) => Some(gather::read_grains_file(path).await.map_err(Failure::usage)?),
                None => None,
            };
            Ok(Box::new((config, connection, grains)))
        };
        tokio::spawn(async move {
            let blocked = |_| Err(Failure::usage("reading the config, or a file that it names, blocks"));
            let _ = inputs.send(Input::Reloaded(timeout(2 * PATIENCE, load).await.unwrap_or_else(blocked)));
        });
    }

    pub(super) fn take_input(&mut self, input: Input) {
        match input {
            Input::Request(asked) => self.answer(*asked),
            Input::Read(config, _) if !Arc::ptr_eq(&config, self.host.config()) => {}
            Input::Read(_, Reading::Salt(reply)) => self.take_reply(reply),
            Input::Read(config, Reading::GrainsFile(grains)) => {
                let saved = grains.map(|grains| self.host.saved().clone().with_inputs(&config, Some(grains)));
                let failure = saved.and_then(|saved| self.adopt(config, saved)).err();
                self.troubles.set(Topic::GrainsFile, failure.map(last_good_file));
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

    fn take_reply(&mut self, reply: Result<Option<Box<Reply>>, String>) {
        let (config, last) = (self.host.config().clone(), self.host.saved().clone());
        let saved = reply.and_then(|reply| {
            self.troubles.set(Topic::SaltWarnings, reply.iter().flat_map(|reply| reply.warnings.clone()));
            match reply {
                Some(reply) => minion::with_answer(last.clone(), self.host.native(), *reply),
                None => Ok(Saved { answer: None, is_minion: false, ..last.clone() }),
            }
        });
        let failure = saved.and_then(|saved| self.adopt(config.clone(), saved)).err();
        if failure.is_some() {
            let _ = self.host.set_inputs(config, Saved { is_minion: true, ..last });
        }
        let faults = self.host.saved().answer.iter().flat_map(|answer| &answer.faults);
        let faults = faults.map(|fault| format!("{}; what that gave keeps its last value", fault.cause));
        let outcome = match self.host.awaits_salt() {
            true => "Salt has never answered",
            false => "Salt's last answer stays in use",
        };
        self.troubles
            .set(Topic::Salt, failure.map(|cause| format!("{outcome}: {cause}")).into_iter().chain(faults));
        self.is_answer_stale = false;
    }

    fn reload(
        &mut self,
        (config, connection, grains): (Arc<Config>, Connection, Option<Grains>),
    ) -> Result<(), Failure> {
        let saved = self.host.saved().clone().with_inputs(&config, grains);
        self.adopt(config, saved).map_err(Failure::usage)?;
        self.follower = Follower::start(&self.host, &self.inputs.0);
        if self.host.config().salt_dir.is_none() {
            self.take_reply(Ok(None));
        }
        self.troubles.set(Topic::GrainsFile, None);
        self.troubles.set(Topic::Variables, connection.settings.ignored_variables());
        let must_reconnect = connection.has_certificates();
        self.aim_at(connection, must_reconnect);
        self.service.configure(self.host.config().ready.as_ref(), &self.destination.connection.client);
        self.host.runs.rerun(|_, _| true, Instant::now());
        self.read_network();
        self.machine.may_rename = true;
        self.machine.look_up(&self.host.native().names);
        info!("reloaded");
        Ok(())
    }

    /// Changes nothing if it fails.
    fn adopt(&mut self, config: Arc<Config>, mut saved: Saved) -> Result<(), String> {
        let id = gather::identify(&config, &saved, Some(self.host.id()), &self.machine.chosen_id)?;
        if id == *self.host.id() {
            return self.host.set_inputs(config, saved);
        }
        let (files, mut notices) = (self.disk.files_of(&id).map_err(|failure| failure.message)?, Vec::new());
        // Until Salt has answered the id is only a guess, and what the host was given is for the real one.
        if !self.host.awaits_salt() {
            let (own, _) = files.load(&mut notices).map_err(|failure| failure.message)?;
            saved = own.with_inputs_of(saved);
        }
        self.host = Host::new(id, config, self.host.native().clone(), saved)?;
        info!("the id is now {}", self.host.id());
        self.disk.switch_to(files);
        self.troubles.set(Topic::SetAside, notices);
        self.jobs = Default::default();
        self.aim_at(self.destination.connection.clone(), false);
        Ok(())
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
        let (address, last) = (collect::default_address(), self.host.native());
        if network == last.network && address == last.address {
            return false;
        }
        self.set_native(Native { network, address, ..last.clone() });
        // The host's names often resolve only once it has an address.
        self.machine.look_up(&self.host.native().names);
        true
    }

    pub(super) fn take_names(&mut self, (names, system): (Names, Grains)) {
        self.set_native(Native { names, system, ..self.host.native().clone() });
        let _ = self.adopt(self.host.config().clone(), self.host.saved().clone());
    }

    fn set_native(&mut self, native: Native) {
        let failure = self.host.set_native(native).err();
        let kept = |cause| format!("the last good grains stay in use: {cause}");
        self.troubles.set(Topic::NativeGrains, failure.map(kept));
    }
}

pub(super) fn last_good_file(cause: String) -> String {
    format!("the last good contents of a file stay in use: {cause}")
}
