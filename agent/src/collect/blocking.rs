//! Work that may never return, such as a read from a dead NFS mount.
//!
//! It gets a detached thread, because a runtime waits for its own blocking threads when it shuts down. A call
//! has at most one thread at a time: the next run queues behind a stuck one, and times out there.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::runtime::Handle;
use tokio::sync::{Mutex as Turn, oneshot};

use super::{Call, Error};

static TURNS: Mutex<BTreeMap<String, Weak<Turn<()>>>> = Mutex::new(BTreeMap::new());

pub(super) async fn run<T: Send + 'static>(
    call: &Call,
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let turn = turn_of(call).lock_owned().await;
    let (sender, receiver) = oneshot::channel();
    let runtime = Handle::current();
    let body = move || {
        let _held = (turn, runtime.enter());
        // If the caller has given up, the outcome is dropped here, which kills a child that it holds.
        let _ = sender.send(work());
    };
    let thread = std::thread::Builder::new().name("collect".into()).spawn(body);
    thread.map_err(|error| Error::cannot("start a thread", error))?;
    receiver.await.map_err(|_| Error::Failed("the collector crashed".into()))?
}

fn turn_of(call: &Call) -> Arc<Turn<()>> {
    let mut turns = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
    turns.retain(|_, turn| turn.strong_count() > 0);
    let slot = turns.entry(format!("{call:?}")).or_default();
    slot.upgrade().unwrap_or_else(|| {
        let turn = Arc::default();
        *slot = Arc::downgrade(&turn);
        turn
    })
}
