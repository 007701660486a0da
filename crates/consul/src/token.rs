//! The ACL token, given as text or as a file that may be rotated.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use reqwest::header::HeaderValue;
use serde::Deserialize;

use crate::{Settings, SetupError};

/// Text that does not show in debug output.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub struct Secret(String);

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
    latest: Mutex<Option<HeaderValue>>,
}

impl Token {
    pub fn new(settings: &Settings) -> Result<Self, SetupError> {
        let first = match (&settings.token_file, &settings.token) {
            (Some(file), _) => Some(read(file)?),
            (None, Some(Secret(text))) if !text.trim().is_empty() => Some(header(text)?),
            _ => None,
        };
        Ok(Self { file: settings.token_file.clone(), latest: Mutex::new(first) })
    }

    /// Reads the file anew. While it is missing or empty, as in the middle of a rotation, the last token holds.
    pub fn current(&self) -> Option<HeaderValue> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Ok(token)) = self.file.as_deref().map(read) {
            *latest = Some(token);
        }
        latest.clone()
    }

    /// Takes the token out of a text that came from the server.
    pub fn redact(&self, text: &str) -> String {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        match latest.as_ref().and_then(|token| token.to_str().ok()) {
            Some(token) => text.replace(token, "<hidden>"),
            None => text.to_owned(),
        }
    }
}

fn read(file: &Path) -> Result<HeaderValue, SetupError> {
    let bad = |cause: &dyn fmt::Display| SetupError(format!("token file {}: {cause}", file.display()));
    match std::fs::read_to_string(file).map_err(|error| bad(&error))?.trim_start_matches('\u{feff}').trim() {
        "" => Err(bad(&"it is empty")),
        text => header(text).map_err(|error| bad(&error)),
    }
}

fn header(text: &str) -> Result<HeaderValue, SetupError> {
    let text = Some(text.trim()).filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()));
    let value = text.and_then(|text| HeaderValue::from_str(text).ok());
    let mut value = value.ok_or_else(|| SetupError("a token is one word of printable ASCII".into()))?;
    value.set_sensitive(true);
    Ok(value)
}
