//! Publish a host's grains and mine data to Consul, for as long as it lives.
//!
//! `config`, `salt`, `collect` and `state` feed `host`, which decides what to publish. The publisher, a crate
//! of its own, keeps Consul equal to that. `daemon` is the loop between them, and `control` its socket.

mod args;
mod check;
mod clock;
mod collect;
mod config;
mod control;
mod daemon;
mod gather;
mod host;
mod init;
mod logging;
mod policy;
mod ready;
mod salt;
mod stamps;
mod state;

pub use args::Args;

/// For the commands that have no log.
fn warn(message: impl std::fmt::Display) {
    consul_mine_cli::note(format_args!("consul-mine-agent: warning: {message}"));
}
