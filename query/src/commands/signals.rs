//! The signals of the commands that run until they are stopped.

use consul_mine_cli::Failure;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(Failure::usage)
}

/// Ends at the first SIGTERM or SIGINT after this call.
pub fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
