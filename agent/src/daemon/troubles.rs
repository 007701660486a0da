//! What is wrong around the agent, for as long as it is. Each is logged once, when it begins, and so is
//! each event.

use std::collections::BTreeMap;

use consul_mine_cli::Failure;
use consul_mine_layout::{FunctionName, HostId};
use consul_mine_publish::Event;
use tracing::{error, info, warn};

use super::health;
use crate::host::HealthChange;
use crate::ready::Verdict;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Reload,
    Salt,
    GrainsFile,
    NativeGrains,
    RequiredGrains,
    /// From here on they are notices: worth knowing, but no reason for `status` to fail.
    StateDir,
    SetAside,
    SaltWarnings,
    Variables,
    Token,
    Upgrade,
}

#[derive(Default)]
pub struct Troubles(BTreeMap<Topic, Vec<String>>);

impl Topic {
    fn is_notice(self) -> bool {
        self >= Self::StateDir
    }
}

impl Troubles {
    /// Replaces all that is wrong with a topic.
    pub fn set(&mut self, topic: Topic, messages: impl IntoIterator<Item = String>) {
        let known = self.0.entry(topic).or_default();
        let messages: Vec<_> = messages.into_iter().collect();
        for message in messages.iter().filter(|message| !known.contains(message)) {
            if topic.is_notice() { warn!("{message}") } else { error!("{message}") }
        }
        *known = messages;
    }

    pub fn problems(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(topic, _)| !topic.is_notice()).flat_map(|(_, messages)| messages)
    }

    pub fn notices(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(topic, _)| topic.is_notice()).flat_map(|(_, messages)| messages)
    }
}

pub fn log_event(event: Event, id: &HostId) {
    match event {
        Event::Published => info!("{id} is published"),
        Event::Duplicate => error!("{}", health::duplicate(id)),
        Event::Evicted => error!("{}", health::evicted(id)),
        Event::EvictionLifted => info!("the eviction of {id} was lifted"),
        Event::SessionLost => warn!("Consul no longer has the session; publishing everything again"),
        Event::Repairing => warn!("keys of this host were changed or deleted in Consul; repairing them"),
        Event::Failed(error) => error!("{}", Failure::from(error)),
        Event::FunctionDenied(name) => error!("Consul denied the token for writing {name}"),
        Event::FunctionAllowed(name) => info!("Consul now lets the token write {name}"),
    }
}

pub fn log_function(change: HealthChange, name: &FunctionName) {
    match change {
        HealthChange::BeganFailing(cause) => {
            warn!("{name} failed, and keeps its last good value, if any: {cause}")
        }
        HealthChange::Recovered => info!("{name} works again"),
    }
}

pub fn log_verdict(verdict: &Verdict) {
    match verdict {
        Verdict::Unchecked => {}
        Verdict::Ready => info!("the readiness check passes"),
        Verdict::Unready { reason, .. } => warn!("the readiness check fails: {reason}"),
    }
}
