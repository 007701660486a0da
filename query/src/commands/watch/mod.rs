//! `watch`: follows an answer, and passes on each real change.
//!
//! An update goes through `gate`, `strict` and `settle`, which decide, and then to `outlet` and `hook`, which act.

mod args;
mod hook;
mod outlet;
mod watcher;

use std::time::Duration;

pub use args::Args;
use consul_mine_cli::Failure;
use consul_mine_watch::Follower;
use hook::Hook;
use outlet::Outlet;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use watcher::Watcher;

use crate::cli::{Context, Request};

/// No wait covers the records of held hosts, which may come to say that they are drained or evicted.
const READ_WHILE_HOLDING: Duration = Duration::from_secs(2);

pub async fn run(Args { get, flags }: Args, context: &Context) -> Result<(), Failure> {
    let request = Request::get(get, context)?;
    let (for_command, answers) = watch::channel(String::new());
    let hook = flags.exec.clone().map(|command| Hook {
        command,
        stdout_is_taken: flags.output_file.is_none(),
        splay: flags.splay.unwrap_or_default(),
        timeout: flags.exec_timeout,
    });
    let hook = hook.map(|hook| tokio::spawn(hook.follow(answers)));
    let watcher = Watcher::new(&request, &flags, Outlet::new(&flags, request.style.form, for_command));
    let follower = Follower::new(&context.mine, &request.query).reporting_losses(watcher.longest_hold());

    let outcome = follow(follower, watcher).await;
    if let Some(hook) = hook {
        let _ = hook.await;
    }
    outcome
}

/// Returns at a signal to stop, or when nobody reads standard output any more.
async fn follow(mut follower: Follower<'_>, mut watcher: Watcher<'_>) -> Result<(), Failure> {
    let listen = |kind| signal(kind).map_err(Failure::usage);
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut hangup = listen(SignalKind::hangup())?;
    let mut last_read = Instant::now();
    while !watcher.outlet.is_closed() {
        let next_read = watcher.is_holding().then_some(last_read + READ_WHILE_HOLDING);
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => {
                watcher.reload();
                follower.read_again();
            }
            update = follower.next() => {
                last_read = Instant::now();
                watcher.take(update, last_read)?;
            }
            () = until(watcher.deadline()) => watcher.tick(Instant::now())?,
            () = until(watcher.outlet.retry_at()) => watcher.outlet.write(),
            () = until(next_read) => {
                last_read = Instant::now();
                follower.read_again();
            }
        }
    }
    Ok(())
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
