//! The signals that end the agent.

use consul_mine_cli::Failure;
use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Withdraw,
    /// Leave the session for the next publisher to adopt.
    Stay,
}

pub struct Endings {
    terminate: Signal,
    interrupt: Signal,
    restart: Signal,
}

pub fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(Failure::usage)
}

impl Endings {
    /// Every listener gets every signal.
    pub fn listen() -> Result<Self, Failure> {
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
            restart: listen(SignalKind::user_defined2())?,
        })
    }

    pub async fn next(&mut self) -> Ending {
        tokio::select! {
            biased;
            _ = self.terminate.recv() => Ending::Withdraw,
            _ = self.interrupt.recv() => Ending::Withdraw,
            _ = self.restart.recv() => Ending::Stay,
        }
    }
}
