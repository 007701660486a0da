//! Readiness: whether the host's application can serve, by a command or by Consul's checks of a service.

mod check;
mod settings;
mod verdict;

use consul_mine_client::Client;
pub use settings::Settings;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, interval};
pub use verdict::{Readiness, Verdict};

/// Checks again and again, until it is dropped.
pub struct Checker {
    /// Always current, but only a new [`Verdict`] counts as a change, so that a pass wakes nobody.
    pub readiness: watch::Receiver<Readiness>,
    task: JoinHandle<()>,
}

impl Checker {
    /// `before` is what stands until the checks say otherwise: what the last agent of this boot found, or else
    /// the default.
    pub fn start(settings: Settings, client: Client, before: Verdict) -> Self {
        let (sender, readiness) = watch::channel(Readiness::new(before));
        Self { readiness, task: tokio::spawn(keep_checking(settings, client, sender)) }
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn keep_checking(settings: Settings, client: Client, readiness: watch::Sender<Readiness>) {
    let mut turns = interval(settings.interval);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        turns.tick().await;
        let began = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
        let outcome = check::run(&settings, &client).await;
        readiness.send_if_modified(|readiness| readiness.take(outcome, began));
    }
}
