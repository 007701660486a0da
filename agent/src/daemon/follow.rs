//! Reads the config and the files beside the main loop, since any read may block.

use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::{ConnectionFlags, Failure};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout};

use super::destination::Connection;
use crate::config::{self, Config};
use crate::control::Asked;
use crate::files::{self, Pipes, Reading, Stamps};

/// How often the files are looked at.
const POLL: Duration = Duration::from_secs(2);
/// How long a file that has changed has to stay as it is.
const SETTLE: Duration = Duration::from_secs(1);
/// A read that takes longer counts as blocked, until it returns.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// A file may be unreadable for a reason that passes without an edit.
const RETRY_BROKEN: Duration = Duration::from_secs(10);
pub const BLOCKED: &str = "reading the minion's config or a grains file blocks";

pub enum Errand {
    Reload,
    /// The main loop has taken this config on.
    Follow(Arc<Config>, Arc<Reading>),
    /// Read the files, and then hand this request back.
    ReadBefore(Box<Asked>),
}

pub enum Input {
    /// What was read for this config.
    Files(Arc<Config>, Result<Arc<Reading>, String>),
    Reloaded(Result<Box<Loaded>, Failure>),
    Request(Box<Asked>),
}

pub struct Loaded {
    pub config: Arc<Config>,
    pub connection: Connection,
    pub reading: Arc<Reading>,
}

/// How the files look, and what they say if they were read.
type Look = (Stamps, Option<Result<Reading, config::Error>>);

pub struct Follower {
    flags: (config::Flags, ConnectionFlags),
    config: Arc<Config>,
    last: Arc<Reading>,
    /// How the files looked a moment ago.
    seen: Stamps,
    read_again_at: Option<Instant>,
    blocked: Option<JoinHandle<Look>>,
    inputs: UnboundedSender<Input>,
}

impl Follower {
    pub fn start(
        flags: (config::Flags, ConnectionFlags),
        loaded: &Loaded,
    ) -> (UnboundedSender<Errand>, UnboundedReceiver<Input>) {
        let ((errands, asked), (inputs, found)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (config, last) = (loaded.config.clone(), loaded.reading.clone());
        let read_again_at = (!last.broken.is_empty()).then(Instant::now);
        let follower =
            Self { flags, config, seen: last.stamps.clone(), last, read_again_at, blocked: None, inputs };
        tokio::spawn(follower.run(asked));
        (errands, found)
    }

    async fn run(mut self, mut errands: UnboundedReceiver<Errand>) {
        let mut next_look = Instant::now() + POLL;
        loop {
            match tokio::time::timeout_at(next_look, errands.recv()).await {
                Err(_) => {
                    self.look(self.read_again_at.is_some_and(|time| time <= Instant::now())).await;
                    next_look = Instant::now() + if self.seen == self.last.stamps { POLL } else { SETTLE };
                }
                Ok(Some(Errand::Reload)) => {
                    let loaded = self.reload().await;
                    self.tell(Input::Reloaded(loaded.map(Box::new)));
                }
                Ok(Some(Errand::Follow(config, last))) => {
                    (self.config, self.last, self.blocked) = (config, last, None)
                }
                Ok(Some(Errand::ReadBefore(asked))) => {
                    self.look(true).await;
                    self.tell(Input::Request(asked));
                }
                Ok(None) => return,
            }
        }
    }

    /// Unless it `must_read`, this reads only files that have changed and then stayed as they are for a moment.
    /// An editor that empties a file before it writes must not make the host lose its role meanwhile.
    async fn look(&mut self, must_read: bool) {
        if self.blocked.as_ref().is_some_and(|look| !look.is_finished()) {
            return;
        }
        let must_read = must_read || self.blocked.take().is_some();
        let (config, last, seen) = (self.config.clone(), self.last.clone(), std::mem::take(&mut self.seen));
        let mut look = spawn_blocking(move || {
            let now = last.stamps.again();
            let is_wanted = must_read || (now != last.stamps && now == seen);
            (now, is_wanted.then(|| files::read(&config, Some(&last), Pipes::Refuse)))
        });
        self.blocked = None;
        match timeout(PATIENCE, &mut look).await {
            Ok(Ok((seen, read))) => {
                self.seen = seen;
                read.into_iter().for_each(|read| self.take(read));
            }
            _ => {
                self.blocked = Some(look);
                self.tell(Input::Files(self.config.clone(), Err(BLOCKED.into())));
            }
        }
    }

    fn take(&mut self, read: Result<Reading, config::Error>) {
        let read = read.map(Arc::new).map_err(|error| error.to_string());
        let is_whole = read.as_ref().is_ok_and(|reading| reading.broken.is_empty());
        self.read_again_at = (!is_whole).then(|| Instant::now() + RETRY_BROKEN);
        if let Ok(reading) = &read {
            self.last = reading.clone();
        }
        self.tell(Input::Files(self.config.clone(), read));
    }

    async fn reload(&self) -> Result<Loaded, Failure> {
        let ((flags, connection), last) = (self.flags.clone(), self.last.clone());
        let load = spawn_blocking(move || {
            let config = config::load(&flags).map_err(Failure::usage)?;
            let connection = Connection::new(&config, &connection)?;
            let reading = files::read(&config, Some(&last), Pipes::Refuse).map_err(Failure::usage)?;
            Ok(Loaded { config: Arc::new(config), connection, reading: Arc::new(reading) })
        });
        let loaded = timeout(2 * PATIENCE, load).await;
        loaded
            .map_err(|_| Failure::usage("reading the config, or a file that it names, blocks"))?
            .map_err(Failure::usage)?
    }

    fn tell(&self, input: Input) {
        // The main loop stops listening only when the agent ends.
        let _ = self.inputs.send(input);
    }
}
