//! A value as its host published it.

use serde::de::Error as _;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// No shorter text nests deeper than the parser's limit of 128.
const TOO_SHORT_TO_NEST_DEEPLY: usize = 250;

/// Valid JSON, kept as text. As trees, the values of a fleet would take ten times the memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Json(Box<str>);

impl Json {
    /// Checks that [`Self::parse`] will succeed.
    pub fn new(bytes: Vec<u8>) -> serde_json::Result<Self> {
        let text = String::from_utf8(bytes).map_err(serde_json::Error::custom)?;
        // A check that builds no tree misses deep nesting, bad escapes, and the keys that the parser reserves.
        let is_shallow = text.len() < TOO_SHORT_TO_NEST_DEEPLY || text.matches(['[', '{']).count() < 100;
        if is_shallow && !text.contains('\\') && !text.contains('$') {
            serde_json::from_str::<&RawValue>(&text)?;
        } else {
            serde_json::from_str::<Value>(&text)?;
        }
        Ok(Self(text.into()))
    }

    /// As the host wrote it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parse(&self) -> Value {
        serde_json::from_str(&self.0).expect("it was parsed once before")
    }
}

impl From<&Value> for Json {
    fn from(value: &Value) -> Self {
        Self(value.to_string().into())
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.parse().serialize(to)
    }
}
