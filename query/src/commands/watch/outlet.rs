//! Where answers go: standard output or the file, and then the command.

use std::time::Duration;

use consul_mine_cli::{Failure, print};
use tokio::sync::watch;
use tokio::time::Instant;

use super::args::Flags;
use crate::cli::warn;
use crate::output::{Form, write_file};

const WRITE_RETRY: Duration = Duration::from_secs(1);

pub struct Outlet<'a> {
    flags: &'a Flags,
    form: Form,
    for_command: watch::Sender<String>,
    last: Option<String>,
    /// Set while the file lacks the last answer.
    retry_at: Option<Instant>,
    is_closed: bool,
}

impl<'a> Outlet<'a> {
    pub fn new(flags: &'a Flags, form: Form, for_command: watch::Sender<String>) -> Self {
        Self { flags, form, for_command, last: None, retry_at: None, is_closed: false }
    }

    pub fn last(&self) -> Option<&str> {
        self.last.as_deref()
    }

    /// Whether nobody reads standard output any more.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn show(&mut self, text: String) -> Result<(), Failure> {
        let is_first = self.last.replace(text.clone()).is_none();
        match &self.flags.output_file {
            Some(_) if is_first && self.flags.skip_unchanged && self.file_is_current() => return Ok(()),
            // A file that could never be written is a mistake. Later, a full disk may pass.
            Some(file) if is_first => write_file(file, &text)?,
            Some(_) => {
                self.write();
                return Ok(());
            }
            None => {
                let document_start = if self.form == Form::Yaml { "---\n" } else { "" };
                self.is_closed = !print(&format!("{document_start}{text}"))?;
            }
        }
        if !self.is_closed {
            self.for_command.send_replace(text);
        }
        Ok(())
    }

    /// Puts the last answer back, if someone has changed or removed the file.
    pub fn repair_file(&mut self) {
        if !self.file_is_current() {
            self.write();
        }
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Writes the last answer to the file, and then has the command run.
    pub fn write(&mut self) {
        let (Some(file), Some(text)) = (&self.flags.output_file, &self.last) else { return };
        match write_file(file, text) {
            Ok(()) => {
                self.retry_at = None;
                self.for_command.send_replace(text.clone());
            }
            Err(failure) => {
                if self.retry_at.replace(Instant::now() + WRITE_RETRY).is_none() {
                    warn(format_args!("{failure}; trying again"));
                }
            }
        }
    }

    fn file_is_current(&self) -> bool {
        let (Some(file), Some(text)) = (&self.flags.output_file, &self.last) else { return false };
        file.is_file() && std::fs::read(file).is_ok_and(|old| old == text.as_bytes())
    }
}
