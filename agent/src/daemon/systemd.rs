//! Tells systemd how the agent is. Outside systemd, all of this does nothing.

use std::time::Duration;

use consul_mine_cli::printable;
use sd_notify::NotifyState;

pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

pub fn notify_reloading() {
    match NotifyState::monotonic_usec_now() {
        Ok(now) => notify(&[NotifyState::Reloading, now]),
        Err(_) => notify(&[NotifyState::Reloading]),
    }
}

/// How often systemd's watchdog has to be fed, if it is on.
pub fn watchdog_period() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|limit| limit / 3)
}

/// The line that `systemctl status` shows.
#[derive(Default)]
pub struct StatusLine(String);

impl StatusLine {
    pub fn set(&mut self, line: String) {
        if line != self.0 {
            notify(&[NotifyState::Status(&printable(&line))]);
            self.0 = line;
        }
    }
}
