//! How one loop shows another that it still turns.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// Clones share their beats, across threads too. Making one counts as a beat.
#[derive(Clone, Debug)]
pub struct Heartbeat(watch::Sender<Instant>);

impl Default for Heartbeat {
    fn default() -> Self {
        Self(watch::Sender::new(Instant::now()))
    }
}

impl Heartbeat {
    pub fn beat(&self) {
        self.0.send_replace(Instant::now());
    }

    /// The time since the last beat.
    pub fn age(&self) -> Duration {
        self.0.borrow().elapsed()
    }

    /// Waits until there has been a beat at or after `time`.
    pub(crate) async fn since(&self, time: Instant) {
        // Only a channel with no sender fails, and `self` is one.
        let _ = self.0.subscribe().wait_for(|last| *last >= time).await;
    }
}
