//! `watch`: follows an answer, and passes on each real change.

mod gate;
mod hook;

use std::path::Path;
use std::pin::pin;

use consul_mine_cli::{Exit, Failure, format_duration, note, print, replace_file};
use futures_util::StreamExt;
use gate::{Draft, Event, Gate, Rules};
use hook::Hook;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::follow::{Update, follow};
use crate::mine::Mine;
use crate::output::{self, Form, Style};
use crate::request::Request;
use crate::{args, warn, warn_all};

struct Watcher<'a> {
    request: &'a Request,
    flags: &'a args::Watch,
    gate: Gate,
    shown: watch::Sender<String>,
    /// `None` until the first read succeeds.
    warnings: Option<Vec<String>>,
    outage: Option<Exit>,
}

pub async fn run(mine: &Mine, request: &Request, flags: args::Watch) -> Result<(), Failure> {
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
    };
    if let Some(command) = flags.exec.clone() {
        tokio::spawn(
            Hook { command, stdout_is_taken: flags.output_file.is_none() }.follow(watcher.shown.subscribe()),
        );
    }
    let mut updates = pin!(follow(mine, request));
    loop {
        let deadline = watcher.gate.deadline();
        let events = tokio::select! {
            _ = terminate.recv() => return Ok(()),
            _ = interrupt.recv() => return Ok(()),
            Some(update) = updates.next() => watcher.take(update)?,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                watcher.gate.poll(Instant::now()).into_iter().collect()
            }
        };
        for event in events {
            if !watcher.act(event)? {
                return Ok(());
            }
        }
    }
}

impl Watcher<'_> {
    fn take(&mut self, Update { answer, shaken }: Update) -> Result<Vec<Event>, Failure> {
        let mut answer = match answer {
            Ok(answer) => answer,
            // A token that never worked is a mistake. One that stops working may be in rotation.
            Err(failure)
                if failure.exit == Exit::Usage
                    || (failure.exit == Exit::Denied && self.warnings.is_none()) =>
            {
                return Err(failure);
            }
            Err(failure) => {
                if self.outage.replace(failure.exit) != Some(failure.exit) {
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
        Ok(self.gate.offer(Draft { text, ids: answer.hosts.into_keys().collect() }, Instant::now()))
    }

    /// False when nobody reads standard output any more.
    fn act(&mut self, event: Event) -> Result<bool, Failure> {
        match event {
            Event::Show(text) => {
                let document_start = if self.request.style.form == Form::Yaml { "---\n" } else { "" };
                match &self.flags.output_file {
                    Some(file) => write_file(file, &text)?,
                    None if print(&format!("{document_start}{text}"))? => {}
                    None => return Ok(false),
                }
                self.shown.send_replace(text);
            }
            Event::TooFew(count) => {
                warn(format_args!(
                    "holding back an answer of {count} host(s), fewer than --min-hosts {}",
                    self.request.min_hosts
                ));
            }
            Event::Holding { missing, of } => warn(format_args!(
                "{missing} of {of} hosts vanished together or with Consul; holding the old answer for up to {} while they republish",
                format_duration(self.flags.grace)
            )),
            Event::AllBack => tell("all hosts are back"),
            Event::GraceOver => warn("the grace period is over, and the missing hosts count as gone"),
        }
        Ok(true)
    }
}

fn write_file(file: &Path, text: &str) -> Result<(), Failure> {
    if file.is_file() && std::fs::read(file).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    replace_file(file, text.as_bytes(), 0o666)
        .map_err(|error| Failure::usage(format!("cannot write {}: {error}", file.display())))
}

fn tell(news: &str) {
    note(format_args!("consul-mine: {news}"));
}
