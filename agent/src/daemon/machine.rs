//! Finds the host's names and system grains beside the main loop, since the resolver may take long.

use std::time::Duration;

use consul_mine_target::Grains;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::collect::{self, Names};

/// Catches what nothing announces, such as added memory or a resolver that is back.
const LOOK_UP_EVERY: Duration = Duration::from_secs(300);

pub struct Machine {
    /// The id of a host that has none configured. It stays until a reload, whatever the resolver says.
    pub chosen_id: String,
    pub may_rename: bool,
    running: JoinSet<(Names, Grains)>,
    /// Something has changed since the running look-up began.
    is_wanted_again: bool,
    asked: Instant,
}

impl Machine {
    pub fn new(names: &Names) -> Self {
        let chosen_id = names.minion_id.clone();
        Self {
            chosen_id,
            may_rename: false,
            running: JoinSet::new(),
            is_wanted_again: false,
            asked: Instant::now(),
        }
    }

    pub fn is_due(&self, last: &Names) -> bool {
        self.running.is_empty()
            && (self.asked.elapsed() > LOOK_UP_EVERY || collect::hostname::short() != last.short)
    }

    pub fn look_up(&mut self, last: &Names) {
        let last = last.clone();
        self.look_up_with(move || {
            let names = Names::look_up(Some(&last));
            let system = collect::grains::system(&names);
            (names, system)
        });
    }

    fn look_up_with(&mut self, work: impl FnOnce() -> (Names, Grains) + Send + 'static) {
        self.is_wanted_again = !self.running.is_empty();
        if !self.is_wanted_again {
            self.asked = Instant::now();
            self.running.spawn_blocking(work);
        }
    }

    /// `None` if no look-up is running.
    pub async fn next(&mut self) -> Option<(Names, Grains)> {
        let (names, system) = self.running.join_next().await?.ok()?;
        if self.is_wanted_again {
            self.look_up(&names);
        } else if std::mem::take(&mut self.may_rename) {
            self.chosen_id = names.minion_id.clone();
        }
        Some((names, system))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_change_during_a_slow_look_up_is_seen_afterwards() {
        let (mut machine, (release, slow)) =
            (Machine::new(&Names::default()), std::sync::mpsc::channel::<()>());
        machine.look_up_with(move || {
            let _ = slow.recv();
            Default::default()
        });
        machine.look_up(&Names::default());
        drop(release);
        assert!(machine.next().await.unwrap().1.is_empty());
        assert!(machine.next().await.unwrap().1.contains_key("kernel"));
        assert!(machine.next().await.is_none());
    }
}
