//! `watch`: follows an answer, and passes on each real change to `outlet`, and from there to `hook`.

mod args;
mod hook;
mod outlet;

use std::time::Duration;

pub use args::Args;
use args::Flags;
use consul_mine_cli::{Failure, block_on, format_duration};
use consul_mine_layout::HostId;
use consul_mine_read::{Error, Found, Host};
use consul_mine_watch::{Draft, Event, Rules, View};
use hook::Hook;
use outlet::Outlet;
use tokio::signal::unix::SignalKind;
use tokio::sync::{Notify, watch};

use super::signals::{listen, stop_signal};
use crate::cli::{Context, Demands, Request, read_failure, tell, warn, warn_all};
use crate::output::{self, Style};

/// Longer than a command has to finish and to clean up.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

pub async fn run(Args { get, flags }: Args, context: &Context) -> Result<(), Failure> {
    let request = Request::get(get, &Demands::default(), context)?;
    let (for_command, answers) = watch::channel("".into());
    let hook = flags.exec.clone().map(|command| Hook {
        command,
        stdout_is_taken: flags.output_file.is_none(),
        splay: flags.splay.unwrap_or_default(),
        timeout: flags.exec_timeout,
    });
    let hook = hook.map(|hook| tokio::spawn(hook.follow(answers)));
    let outlet = Outlet::new(&flags, request.style.form, for_command);

    let outcome = follow(&request, &flags, outlet, context).await;
    if let Some(hook) = hook {
        let _ = hook.await;
    }
    outcome
}

/// Returns at a signal to stop, or when nobody reads standard output any more.
async fn follow(
    request: &Request,
    flags: &Flags,
    outlet: Outlet<'_>,
    context: &Context,
) -> Result<(), Failure> {
    let (stop, mut hangup) = (stop_signal()?, listen(SignalKind::hangup())?);
    std::thread::spawn(exit_if_stuck);
    let (read_again, repair_file) = (Notify::new(), Notify::new());
    let reload = async {
        while hangup.recv().await.is_some() {
            tell("SIGHUP: reading the answer again");
            repair_file.notify_one();
            read_again.notify_one();
        }
    };

    let (for_outlet, answers) = watch::channel("".into());
    let rules = Rules { settle: flags.settle, grace: flags.grace, min_hosts: context.common.min_hosts };
    let emit = |event| match event {
        Event::Answer(text) => _ = for_outlet.send_replace(text),
        news => announce(news, rules),
    };
    tokio::select! {
        () = stop => Ok(()),
        () = reload => Ok(()),
        outcome = outlet.follow(answers, &repair_file) => outcome,
        error = consul_mine_watch::watch(&context.mine, &request.query, rules, request, &read_again, emit) => {
            Err(read_failure(error))
        }
    }
}

/// A write to standard error or to a file can block the main thread for good, as when its reader has stalled.
fn exit_if_stuck() {
    let is_told_to_stop = block_on(async {
        stop_signal()?.await;
        Ok(())
    });
    if is_told_to_stop.is_ok() {
        std::thread::sleep(TIME_TO_STOP);
        std::process::exit(0);
    }
}

impl View for Request {
    fn shows(&self, id: &HostId, host: &Host) -> bool {
        !self.answer(Found { hosts: vec![(id.clone(), host.clone())], ..Found::default() }).hosts.is_empty()
    }

    fn draft(&self, hosts: Vec<(HostId, Host)>) -> Draft {
        let mut answer = self.answer(Found { hosts, ..Found::default() });
        // The warnings stay out of the text, since a new warning is no new answer.
        let warnings = std::mem::take(&mut answer.warnings);
        let text = output::render(&answer, Style { one_line: true, ..self.style });
        Draft { text, hosts: self.count(&answer), warnings }
    }
}

/// Says on standard error why an answer is held back.
fn announce(event: Event, rules: Rules) {
    let grace = format_duration(rules.grace);
    match event {
        Event::Answer(_) => {}
        Event::Warnings(warnings) => warn_all(&warnings),
        Event::Unjudged(hosts) => {
            let failures = hosts.into_iter().map(|host| read_failure(Error::Unjudged(host)));
            let warnings =
                failures.map(|failure| format!("{failure}. Until then the host keeps the place that it had"));
            warn_all(&warnings.collect::<Vec<_>>());
        }
        Event::Unreadable(error) => {
            warn(format_args!("{}. Keeping the last answer, and trying again", read_failure(error)));
        }
        Event::Readable => tell("Consul answers again"),
        Event::Refilling => warn("Consul is refilling, so no host that is missing counts as gone yet"),
        Event::Holding { lost, of } => warn(format_args!(
            "{lost} of {of} hosts vanished or failed together, or Consul lost their data; holding the old answer \
             for them for up to {grace}"
        )),
        Event::HoldingOlderKeys { hosts, limit } => warn(format_args!(
            "Consul has gone back to older keys of {hosts} host(s), as after a restore; holding the old answer for \
             them until they are repaired, or for up to {}",
            format_duration(limit)
        )),
        Event::Displaced(ids) => match &ids[..] {
            [id] => tell(format_args!("a new host takes the place of {id}, which is lost")),
            _ => tell(format_args!("new hosts take the places of {} lost ones", ids.len())),
        },
        Event::AllBack => tell("all hosts are back, or have left on purpose"),
        Event::GraceOver => warn("the grace period is over, and the missing hosts count as gone"),
        Event::KeepingLast(hosts) => warn(format_args!(
            "keeping {hosts} lost host(s), since the answer would otherwise have fewer than --min-hosts {}. They go \
             when another host joins, or with `consul-mine evict`",
            rules.min_hosts.unwrap_or(1)
        )),
        Event::TooFew(hosts) => warn(format_args!(
            "holding back an answer of {hosts} host(s), fewer than --min-hosts {}",
            rules.min_hosts.unwrap_or(1)
        )),
        Event::Failing(failing) => {
            warn(format_args!("{}; holding it back for up to {grace}", Error::Failing(failing)));
        }
        Event::FailingGraceOver => {
            warn("the grace period is over, and the answer counts although a function is failing");
        }
    }
}
