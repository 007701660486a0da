//! Real keepers, side by side.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use consul_mine_keeper::{Event, Keeper, Now, Rules};
use consul_mine_layout::Prefix;
use consul_mine_testkit::Consul;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::Instant;

pub struct Keepers {
    tasks: [JoinHandle<()>; 2],
    forgotten: Rc<Cell<u32>>,
}

impl Keepers {
    /// Each pauses for so many milliseconds between its rounds.
    pub fn start(consul: &Consul, forget_after: Duration, pause: Range<u64>) -> Self {
        let (started, forgotten) = (Instant::now(), Rc::new(Cell::new(0)));
        let start = |_| {
            let (consul, pause, forgotten) = (consul.clone(), pause.clone(), forgotten.clone());
            let mut keeper =
                Keeper::new(Prefix::default(), Rules { forget_after: Some(forget_after), keep: None });
            spawn_local(async move {
                loop {
                    let seconds = started.elapsed().as_secs();
                    // A round that fails is simply run again.
                    let _ = keeper.round(&consul, Now { unix: seconds, steady: seconds }).await;
                    for _ in keeper.events().iter().filter(|event| matches!(event, Event::Forgot(_))) {
                        forgotten.set(forgotten.get() + 1);
                    }
                    consul.pass(pause.clone()).await;
                }
            })
        };
        Self { tasks: std::array::from_fn(start), forgotten }
    }

    /// How often a host was forgotten.
    pub fn forgotten(&self) -> u32 {
        assert!(!self.tasks.iter().any(JoinHandle::is_finished), "a keeper panicked");
        self.forgotten.get()
    }
}
