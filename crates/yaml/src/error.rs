//! An error that knows its file and line.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use serde::de::{self, Expected, Unexpected};

use crate::MAX_BYTES;

/// Why a document was refused. Displays as `FILE:LINE: cause`, less the parts that do not apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    file: Option<PathBuf>,
    line: Option<usize>,
    cause: String,
    not_found: bool,
}

impl Error {
    /// Whether the file does not exist.
    pub fn is_not_found(&self) -> bool {
        self.not_found
    }

    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self { file: None, line: None, cause: cause.into(), not_found: false }
    }

    pub(crate) fn at(line: usize, cause: impl Into<String>) -> Self {
        Self::new(cause).or_at(line, None)
    }

    pub(crate) fn too_large() -> Self {
        Self::new(format!("larger than the limit of {} MiB", MAX_BYTES >> 20))
    }

    pub(crate) fn unreadable(error: consul_mine_text::Error) -> Self {
        match error {
            consul_mine_text::Error::Io(error) => Self {
                not_found: error.kind() == io::ErrorKind::NotFound,
                ..Self::new(format!("cannot read: {error}"))
            },
            consul_mine_text::Error::TooLong(_) => Self::too_large(),
            consul_mine_text::Error::NotText { line, byte } => Self::at(line, byte.to_string()),
        }
    }

    /// Places the error, unless something deeper in the document already has.
    pub(crate) fn or_at(mut self, line: usize, key: Option<&str>) -> Self {
        if self.line.is_none() {
            self.line = Some(line);
            if let Some(key) = key {
                self.cause = format!("{}: {}", shown(key), self.cause);
            }
        }
        self
    }

    pub(crate) fn in_file(self, path: &Path) -> Self {
        Self { file: Some(path.to_owned()), ..self }
    }
}

/// A key as a message may show it. A typo such as `{token:abc}` makes the value part of the key.
pub(crate) fn shown(key: &str) -> String {
    let end = holds_token(key).unwrap_or(key.len());
    let mut head: String = key[..end].chars().take(80).collect();
    if head.len() < key.len() {
        head.push_str("...");
    }
    head.chars().map(|c| if c.is_control() { c.escape_default().collect() } else { c.to_string() }).collect()
}

/// Where the value starts, if `text` looks like the word `token` run together with its value.
pub(crate) fn holds_token(text: &str) -> Option<usize> {
    let lower = text.to_ascii_lowercase();
    let mut ends = lower.match_indices("token").map(|(start, word)| start + word.len());
    ends.find(|&end| lower[end..].starts_with([':', '=', ' ', '"', '\'']))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

/// Names the kind of a value and not the value, which may be a secret in the wrong place.
fn kind(found: Unexpected<'_>) -> &'static str {
    match found {
        Unexpected::Bool(_) => "a boolean",
        Unexpected::Unsigned(_) | Unexpected::Signed(_) | Unexpected::Float(_) => "a number",
        Unexpected::Str(_) | Unexpected::Char(_) => "text",
        Unexpected::Unit | Unexpected::Option => "nothing",
        Unexpected::Seq => "a list",
        Unexpected::Map => "a mapping",
        _ => "another kind of value",
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::new(format!("expected {expected}, found {}", kind(found)))
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key `{}`; the keys here are {}", shown(key), known.join(", ")))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("the key `{key}` is missing"))
    }
}
