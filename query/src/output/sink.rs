//! Where output goes: standard output, or a file.

use std::fmt;
use std::path::Path;

use consul_mine_cli::{Failure, print, replace_file};

/// What a pipe holds.
const BUFFER_BYTES: usize = 64 * 1024;

/// Standard output, with a buffer.
#[derive(Default)]
pub struct Printer {
    buffer: String,
    failure: Option<Failure>,
}

impl Printer {
    /// `write` is cut short when the output fails, or when its reader has gone.
    pub fn run(write: impl FnOnce(&mut Self) -> fmt::Result) -> Result<(), Failure> {
        let mut printer = Self::default();
        let _ = write(&mut printer).and_then(|()| printer.flush());
        printer.failure.map_or(Ok(()), Err)
    }

    fn flush(&mut self) -> fmt::Result {
        let printed = print(&self.buffer);
        self.buffer.clear();
        if printed == Ok(true) {
            return Ok(());
        }
        self.failure = printed.err();
        Err(fmt::Error)
    }
}

impl fmt::Write for Printer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.buffer.push_str(text);
        if self.buffer.len() < BUFFER_BYTES { Ok(()) } else { self.flush() }
    }
}

/// A file that holds the text already is not touched, so that nothing which watches it wakes.
pub fn write_file(file: &Path, text: &str) -> Result<(), Failure> {
    if holds(file, text) {
        return Ok(());
    }
    replace_file(file, text.as_bytes(), 0o666)
        .map_err(|error| Failure::usage(format!("cannot write {}: {error}", file.display())))
}

pub fn holds(file: &Path, text: &str) -> bool {
    file.is_file() && std::fs::read(file).is_ok_and(|old| old == text.as_bytes())
}
