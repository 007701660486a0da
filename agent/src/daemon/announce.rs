//! The log line for each thing that happens.

use consul_mine_cli::Failure;
use consul_mine_layout::{FunctionName, HostId};
use consul_mine_publish::Event;
use tracing::{error, info, warn};

use super::health;
use crate::host::HealthChange;
use crate::ready::Verdict;

pub fn publisher(event: Event, id: &HostId) {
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

pub fn function(change: HealthChange, name: &FunctionName) {
    match change {
        HealthChange::BeganFailing(cause) => {
            warn!("{name} failed, and keeps its last good value, if any: {cause}")
        }
        HealthChange::Recovered => info!("{name} works again"),
    }
}

pub fn verdict(verdict: &Verdict) {
    match verdict {
        Verdict::Unchecked => {}
        Verdict::Ready => info!("the readiness check passes"),
        Verdict::Unready { reason, .. } => warn!("the readiness check fails: {reason}"),
    }
}
