//! Where answers go: standard output or the file, and then the command.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use consul_mine_cli::{Failure, print};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::args::Flags;
use super::hook::Answers;
use crate::cli::warn;
use crate::output::{Form, holds, write_file};

const WRITE_RETRY: Duration = Duration::from_secs(1);

pub struct Outlet<'a> {
    flags: &'a Flags,
    form: Form,
    for_command: watch::Sender<Arc<str>>,
}

impl<'a> Outlet<'a> {
    pub fn new(flags: &'a Flags, form: Form, for_command: watch::Sender<Arc<str>>) -> Self {
        Self { flags, form, for_command }
    }

    /// Returns when nobody reads standard output any more. `repair` puts back a file that someone has changed.
    pub async fn follow(self, answers: Answers, repair: &Notify) -> Result<(), Failure> {
        match &self.flags.output_file {
            Some(file) => self.keep_writing(file, answers, repair).await,
            None => self.keep_printing(answers).await,
        }
    }

    /// A reader that stalls gets the latest answer when it goes on, and holds nothing else up.
    async fn keep_printing(&self, mut answers: Answers) -> Result<(), Failure> {
        let document_start = if self.form == Form::Yaml { "---\n" } else { "" };
        while answers.changed().await.is_ok() {
            let text = answers.borrow_and_update().clone();
            let document = [document_start, &text].concat();
            if !spawn_blocking(move || print(&document)).await.map_err(Failure::usage)?? {
                break;
            }
            self.for_command.send_replace(text);
        }
        Ok(())
    }

    async fn keep_writing(&self, file: &Path, mut answers: Answers, repair: &Notify) -> Result<(), Failure> {
        answers.changed().await.map_err(Failure::usage)?;
        let first = answers.borrow_and_update().clone();
        if !(self.flags.skip_unchanged && holds(file, &first)) {
            // A file that could never be written is a mistake. Later, a full disk may pass.
            write_file(file, &first)?;
            self.for_command.send_replace(first.clone());
        }
        drop(first);
        let mut is_behind = false;
        loop {
            tokio::select! {
                Ok(()) = answers.changed() => {}
                () = sleep(WRITE_RETRY), if is_behind => {}
                () = repair.notified() => if holds(file, &answers.borrow()) && !is_behind { continue },
            }
            let text = answers.borrow_and_update().clone();
            let outcome = write_file(file, &text);
            match &outcome {
                Ok(()) => _ = self.for_command.send_replace(text),
                Err(failure) if !is_behind => warn(format_args!("{failure}; trying again")),
                Err(_) => {}
            }
            is_behind = outcome.is_err();
        }
    }
}
