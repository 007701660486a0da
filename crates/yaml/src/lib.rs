//! YAML as Salt reads it.
//!
//! Salt types scalars by the rules of YAML 1.1, with changes of its own: `yes` is a boolean, `0644` is 644,
//! `12:30` is 750 and a date stays text. A grain has to mean the same in our files as in a minion's.

mod de;
mod emit;
mod error;
mod mapping;
mod node;
mod scalar;
mod syntax;
mod tree;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use emit::to_string;
pub use error::Error;

/// The largest document, in bytes.
pub const MAX_BYTES: usize = 1 << 20;
/// How deep lists and mappings may nest, with aliases followed.
pub const MAX_DEPTH: usize = 64;
/// How many values a document may hold, with aliases followed.
const MAX_VALUES: usize = 200_000;
/// How many bytes of text a document may hold, with aliases followed.
const MAX_TEXT: usize = 4 << 20;

/// Reads one document of any shape. An empty one is null.
pub fn parse(text: &str) -> Result<Value, Error> {
    Ok(syntax::document(text)?.map_or(Value::Null, |root| root.to_value()))
}

/// The value of a word that stands in a document with no quotes.
pub fn plain_scalar(word: &str) -> Option<Value> {
    scalar::plain(word).ok()
}

/// Reads a file whose top is a mapping. An empty file is an empty mapping.
///
/// A field that wants text gets a plain scalar as it was typed, and an empty section reads as an empty list
/// or mapping.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = consul_mine_text::read_file(path, MAX_BYTES).map_err(Error::unreadable);
    text.and_then(|text| de::from_root(syntax::document(&text)?)).map_err(|error| error.in_file(path))
}
