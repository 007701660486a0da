//! Real keepers, side by side.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use consul_mine_client::{Entry, Error, Kv, Op, Read};
use consul_mine_keeper::{Event, Keeper, Rules, Store};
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
                    // A round that fails is simply run again.
                    let _ = keeper.round(&ForKeeper(consul.clone()), started.elapsed().as_secs()).await;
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

struct ForKeeper(Consul);

impl Store for ForKeeper {
    async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        self.0.snapshot(reads, found).await
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        self.0.keys(start).await
    }

    async fn probe(&self, folder: &str) -> Result<u64, Error> {
        self.0.probe(folder).await
    }

    async fn folder_index(&self, folder: &str) -> Result<u64, Error> {
        self.0.folder_index(folder).await
    }

    async fn transact(&self, ops: &[Op<'_>]) -> Result<(), Error> {
        self.0.transact(ops).await.map(drop)
    }
}
