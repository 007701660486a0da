//! Tells the log and systemd of changes in the agent's health. Each is told once, not on every retry.

use std::time::Duration;

use consul_mine_cli::{Failure, Kind};
use sd_notify::NotifyState;
use tracing::{error, info, warn};

use crate::control::{FunctionStatus, Status};
use crate::publish::Report;

#[derive(Default)]
pub struct Announcer {
    last: Option<Status>,
    obstacle: Option<Kind>,
    report: Report,
}

impl Announcer {
    pub fn update(&mut self, status: Status, obstacle: Option<Failure>, report: &Report) {
        let last = self.last.take();
        if report.sessions_lost > self.report.sessions_lost {
            warn!("Consul no longer has the session; publishing everything again");
        }
        if report.repairs > self.report.repairs {
            warn!("keys of this host were changed or deleted in Consul; repairing them");
        }
        // The text of an outage changes from try to try, so its kind decides what is news.
        let was_well = self.obstacle.is_none() && last.as_ref().is_some_and(|last| last.published);
        match &obstacle {
            Some(failure) if self.obstacle != Some(failure.kind) => error!("{failure}"),
            None if status.published && !was_well => info!("{} is published", status.id),
            _ => {}
        }
        if obstacle.is_some() || status.published {
            self.obstacle = obstacle.map(|failure| failure.kind);
        }
        for (name, now) in &status.functions {
            match (last.as_ref().and_then(|last| last.functions.get(name)), now) {
                (Some(FunctionStatus::Failing(_)), FunctionStatus::Failing(_))
                | (Some(FunctionStatus::Denied), FunctionStatus::Denied) => {}
                (_, FunctionStatus::Failing(failing)) => {
                    warn!("{name} failed, and keeps its last good value: {}", failing.cause)
                }
                (_, FunctionStatus::Denied) => error!("Consul denied the token for writing {name}"),
                (Some(FunctionStatus::Failing(_) | FunctionStatus::Denied), FunctionStatus::Ok) => {
                    info!("{name} works again")
                }
                _ => {}
            }
        }
        for notice in status
            .notices
            .iter()
            .filter(|notice| !last.as_ref().is_some_and(|last| last.notices.contains(notice)))
        {
            warn!("{notice}");
        }
        if last.is_none_or(|last| last.summary() != status.summary()) {
            notify(&[NotifyState::Status(&consul_mine_cli::printable(&status.summary()))]);
        }
        (self.last, self.report) = (Some(status), report.clone());
    }
}

/// Does nothing outside systemd.
pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

pub fn notify_reloading() {
    notify(
        &[NotifyState::Reloading]
            .into_iter()
            .chain(NotifyState::monotonic_usec_now().ok())
            .collect::<Vec<_>>(),
    );
}

/// How often systemd's watchdog has to be fed, if it is on.
pub fn watchdog_period() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|limit| limit / 3)
}
