//! The agent as the first process of a container, which inherits every orphan and has to reap it.
//!
//! The agent cannot wait for "any child" without taking its own commands' exit codes. So the first process
//! only runs the agent as its child, passes signals on, and reaps.

use std::io;
use std::process::Command;

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

const SIGNALS: [Signal; 5] =
    [Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGUSR2];

/// Returns at once in any process but the first. In that one, it exits as the agent does. Call it before any
/// thread starts.
pub fn stand_in_if_first() -> io::Result<()> {
    if std::process::id() != 1 {
        return Ok(());
    }
    // Started before the signals are blocked, since it would inherit that.
    let agent = Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).spawn()?;
    let agent = Pid::from_raw(agent.id().cast_signed());
    let signals = SigSet::from_iter(SIGNALS);
    signals.thread_block()?;
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(child, code) if child == agent => std::process::exit(code),
            WaitStatus::Signaled(child, signal, _) if child == agent => {
                std::process::exit(128 + signal as i32)
            }
            WaitStatus::StillAlive => match signals.wait()? {
                Signal::SIGCHLD => {}
                signal => kill(agent, signal)?,
            },
            _orphan => {}
        }
    }
}
