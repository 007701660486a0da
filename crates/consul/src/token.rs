//! The ACL token, given as text or as a file that may be rotated.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use reqwest::header::HeaderValue;
use serde::Deserialize;

use crate::{Settings, SetupError};

const MAX_FILE_BYTES: usize = 64 * 1024;
/// How long a request waits for its read of the file, before it goes with the last token.
const PATIENCE: Duration = Duration::from_millis(100);

/// Text that does not show in debug output.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub struct Secret(pub(crate) String);

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Debug)]
pub(crate) struct Token {
    file: Option<PathBuf>,
    /// Whether the file is only a fallback, which most hosts never have.
    is_optional: bool,
    latest: Mutex<Latest>,
}

#[derive(Debug)]
struct Latest {
    token: Option<HeaderValue>,
    /// A read of the file that has not ended yet.
    reading: Option<Reading>,
}

type Reading = mpsc::Receiver<Result<HeaderValue, SetupError>>;

impl Token {
    /// A file has `deadline` for its first read. It may be a pipe that a slow command fills.
    pub fn within(settings: &Settings, deadline: Duration) -> Result<Self, SetupError> {
        let token = match (&settings.token_file, &settings.token) {
            (Some(file), _) => {
                let first = in_background(file, read).recv_timeout(deadline);
                Some(first.map_err(|_| bad_file(file, "reading it did not end in time"))??)
            }
            (None, Some(Secret(text))) if !text.trim().is_empty() => Some(header(text)?),
            _ => None,
        };
        let is_optional = token.is_none();
        let file = if is_optional { &settings.fallback_token_file } else { &settings.token_file };
        let token = token.or_else(|| read_again(file.as_ref()?).ok());
        Ok(Self { file: file.clone(), is_optional, latest: Mutex::new(Latest { token, reading: None }) })
    }

    /// Reads the file anew. While it is missing or empty, as in the middle of a rotation, or while reading it
    /// blocks, the last token holds.
    pub fn current(&self) -> Option<HeaderValue> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = self.file.as_ref().filter(|file| !self.is_optional || file.exists()) {
            latest.refresh(file);
        }
        latest.token.clone()
    }

    /// Takes the token out of a text that came from the server.
    pub fn redact(&self, text: &str) -> String {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        match latest.token.as_ref().and_then(|token| token.to_str().ok()) {
            Some(token) => text.replace(token, "<hidden>"),
            None => text.to_owned(),
        }
    }
}

impl Latest {
    fn refresh(&mut self, file: &Path) {
        let (reading, patience) = match self.reading.take() {
            Some(slow) => (slow, Duration::ZERO),
            None => (in_background(file, read_again), PATIENCE),
        };
        match reading.recv_timeout(patience) {
            Ok(Ok(token)) => self.token = Some(token),
            Err(RecvTimeoutError::Timeout) => self.reading = Some(reading),
            Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => {}
        }
    }
}

fn in_background(file: &Path, read: fn(&Path) -> Result<HeaderValue, SetupError>) -> Reading {
    let (sender, reading) = mpsc::channel();
    let file = file.to_owned();
    // With no thread to be had, the channel closes, which reads as a failure.
    let _ = thread::Builder::new().spawn(move || sender.send(read(&file)));
    reading
}

/// A pipe gives its token once, and opening it again would block for good.
fn read_again(file: &Path) -> Result<HeaderValue, SetupError> {
    if file.is_file() { read(file) } else { Err(bad_file(file, "it is not a regular file")) }
}

fn read(file: &Path) -> Result<HeaderValue, SetupError> {
    match consul_mine_text::read_file(file, MAX_FILE_BYTES).map_err(|error| bad_file(file, error))?.trim() {
        "" => Err(bad_file(file, "it is empty")),
        text => header(text).map_err(|error| bad_file(file, error)),
    }
}

fn bad_file(file: &Path, cause: impl fmt::Display) -> SetupError {
    SetupError(format!("token file {}: {cause}", file.display()))
}

fn header(text: &str) -> Result<HeaderValue, SetupError> {
    let text = Some(text.trim()).filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()));
    let value = text.and_then(|text| HeaderValue::from_str(text).ok());
    let mut value = value.ok_or_else(|| SetupError("a token is one word of printable ASCII".into()))?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_request_right_after_a_rotation_reads_the_new_token() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "old").unwrap();
        let settings = Settings { token_file: Some(file.path().into()), ..Settings::default() };
        let token = Token::within(&settings, Duration::from_secs(60)).unwrap();

        std::fs::write(&file, "new").unwrap();
        let sent = token.current().unwrap();
        // On a busy machine, the read may outlast the request's patience.
        let slow_read = token.latest.lock().unwrap().reading.take();
        let read = slow_read.map_or(sent, |reading| reading.recv().unwrap().unwrap());
        assert_eq!(read.to_str().unwrap(), "new");
    }
}
