//! `watch`: follows an answer, and passes on each real change.

mod args;
mod gate;
mod hook;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::time::Duration;

pub use args::Args;
use consul_mine_cli::{Failure, Kind, format_duration, note, print};
use consul_mine_read::{Host, Mine, Update, follow};
use futures_util::StreamExt;
use gate::{Draft, Event, Gate, Rules, Version};
use hook::Hook;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use crate::cli::{Context, Request, read_failure, warn, warn_all};
use crate::output::{self, Form, Style, write_file};

/// How long a running command has to finish when the watch ends.
const HOOK_PATIENCE: Duration = Duration::from_secs(3);
const WRITE_RETRY: Duration = Duration::from_secs(1);

struct Watcher<'a> {
    request: &'a Request,
    flags: &'a args::Flags,
    gate: Gate,
    shown: watch::Sender<String>,
    /// `None` until the first read succeeds.
    warnings: Option<Vec<String>>,
    outage: Option<Kind>,
    has_written: bool,
    /// An answer that could not be written, and when to try again.
    unwritten: Option<(Instant, String)>,
}

pub async fn run(Args { get, flags }: Args, context: &Context) -> Result<(), Failure> {
    let (mine, request) = (&context.mine, &Request::get(get, context)?);
    let listen = |kind| signal(kind).map_err(Failure::usage);
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let gate = Gate::new(Rules { min_hosts: request.min_hosts, settle: flags.settle, grace: flags.grace });
    let mut watcher = Watcher {
        request,
        flags: &flags,
        gate,
        shown: watch::Sender::default(),
        warnings: None,
        outage: None,
        has_written: false,
        unwritten: None,
    };
    let hook =
        flags.exec.clone().map(|command| Hook { command, stdout_is_taken: flags.output_file.is_none() });
    let hook = hook.map(|hook| tokio::spawn(hook.follow(watcher.shown.subscribe())));
    let outcome = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        outcome = watcher.run(mine) => outcome,
    };
    drop(watcher);
    // A command that outlived us could run beside the one that the next watch starts.
    if let Some(mut hook) = hook
        && timeout(HOOK_PATIENCE, &mut hook).await.is_err()
    {
        hook.abort();
        let _ = hook.await;
    }
    outcome
}

impl Watcher<'_> {
    /// Returns when nobody reads standard output any more.
    async fn run(&mut self, mine: &Mine) -> Result<(), Failure> {
        let mut updates = pin!(follow(mine, &self.request.query));
        loop {
            let (deadline, retry) = (self.gate.deadline(), self.unwritten.as_ref().map(|(at, _)| *at));
            let events = tokio::select! {
                Some(update) = updates.next() => self.take(update)?,
                () = until(deadline) => self.gate.poll(Instant::now()).into_iter().collect(),
                () = until(retry) => self.unwritten.iter().map(|(_, text)| Event::Show(text.clone())).collect(),
            };
            for event in events {
                if !self.act(event)? {
                    return Ok(());
                }
            }
        }
    }

    fn take(&mut self, Update { found, shaken }: Update) -> Result<Vec<Event>, Failure> {
        let mut answer = match found.map_err(read_failure) {
            Ok(found) => self.request.answer(found),
            // A token that never worked is a mistake. One that stops working may be in rotation.
            Err(failure)
                if failure.kind == Kind::Usage
                    || (failure.kind == Kind::Denied && self.warnings.is_none()) =>
            {
                return Err(failure);
            }
            Err(failure) => {
                if self.outage.replace(failure.kind) != Some(failure.kind) {
                    warn(format_args!("{failure}. Keeping the last answer, and trying again"));
                }
                self.gate.lose_sight();
                return Ok(Vec::new());
            }
        };
        if self.outage.take().is_some() {
            tell("Consul answers again");
        }
        // Taken out of the answer, since a new warning is no new answer.
        let warnings = std::mem::take(&mut answer.warnings);
        let before = self.warnings.replace(warnings.clone()).unwrap_or_default();
        warn_all(&warnings.into_iter().filter(|warning| !before.contains(warning)).collect::<Vec<_>>());
        if shaken {
            self.gate.shake();
        }
        let text = output::render(&answer, Style { one_line: true, ..self.request.style });
        let hosts = answer.hosts.into_iter().map(|(id, host)| (id, version(&host))).collect();
        Ok(self.gate.offer(Draft { text, hosts }, Instant::now()))
    }

    /// False when nobody reads standard output any more.
    fn act(&mut self, event: Event) -> Result<bool, Failure> {
        match event {
            Event::Show(text) => return self.show(text),
            Event::TooFew(count) => {
                warn(format_args!(
                    "holding back an answer of {count} host(s), fewer than --min-hosts {}",
                    self.request.min_hosts
                ));
            }
            Event::Holding { missing, of } => warn(format_args!(
                "{missing} of {of} hosts vanished together, or Consul lost their data; holding the old answer \
                 for up to {} while they republish",
                format_duration(self.flags.grace)
            )),
            Event::AllBack => tell("all hosts are back"),
            Event::GraceOver => warn("the grace period is over, and the missing hosts count as gone"),
        }
        Ok(true)
    }

    fn show(&mut self, text: String) -> Result<bool, Failure> {
        let document_start = if self.request.style.form == Form::Yaml { "---\n" } else { "" };
        let is_retry = self.unwritten.take().is_some();
        match self.flags.output_file.as_ref().map(|file| write_file(file, &text)) {
            // A file that could never be written is a mistake. Later, a full disk may pass.
            Some(Err(failure)) if !self.has_written => return Err(failure),
            Some(Err(failure)) => {
                if !is_retry {
                    warn(format_args!("{failure}; trying again"));
                }
                self.unwritten = Some((Instant::now() + WRITE_RETRY, text));
                return Ok(true);
            }
            Some(Ok(())) => self.has_written = true,
            None if print(&format!("{document_start}{text}"))? => {}
            None => return Ok(false),
        }
        self.shown.send_replace(text);
        Ok(true)
    }
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

fn version(host: &Host) -> Version {
    let mut hasher = DefaultHasher::new();
    host.values().for_each(|value| value.hash(&mut hasher));
    Version { written_at: host.written_at, digest: hasher.finish() }
}

fn tell(news: &str) {
    note(format_args!("consul-mine: {news}"));
}
