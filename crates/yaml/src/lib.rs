//! YAML as Salt reads it.
//!
//! Salt types scalars by the rules of YAML 1.1, with changes of its own: `yes` is a boolean, `0644` is 644,
//! `12:30` is 750 and a date stays text. A file has to mean the same here as it does to the minion.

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
use serde_json::{Map, Value};

pub use emit::to_string;
pub use error::Error;
use mapping::Repeats;
use tree::Document;

/// The largest document, in bytes.
pub const MAX_BYTES: usize = 1 << 20;
/// How deep lists and mappings may nest, with aliases followed.
pub const MAX_DEPTH: usize = 64;
/// How many values a document may hold, with aliases followed.
pub const MAX_VALUES: usize = 200_000;
/// How many bytes of text a document may hold, with aliases followed.
pub const MAX_TEXT: usize = 4 << 20;

/// Reads one document of any shape. An empty one is null.
pub fn parse(text: &str) -> Result<Value, Error> {
    Ok(syntax::document(text, Repeats::Refuse)?.root.map_or(Value::Null, |root| root.to_value()))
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
    let document = open(path, Repeats::Refuse)?;
    de::from_root(document.root).map_err(|error| error.in_file(path))
}

/// A minion's `grains` file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GrainsFile {
    pub grains: Map<String, Value>,
    /// The same as Salt 3008 has it, which reads this one file with plain PyYAML: there `010` is 8.
    pub as_pyyaml: Map<String, Value>,
    pub warnings: Vec<String>,
}

/// In this file the last of a repeated key counts, as `echo >>` intends, with a warning.
pub fn load_grains(path: &Path) -> Result<GrainsFile, Error> {
    let Document { root, warnings } = open(path, Repeats::LastWins)?;
    let as_pyyaml = match root.as_ref().map(|root| root.to_pyyaml_value()) {
        Some(Value::Object(grains)) => grains,
        _ => Map::new(),
    };
    Ok(GrainsFile {
        grains: de::from_root(root).map_err(|error| error.in_file(path))?,
        as_pyyaml,
        warnings: warnings.into_iter().map(|warning| warning.in_file(path).to_string()).collect(),
    })
}

fn open(path: &Path, repeats: Repeats) -> Result<Document, Error> {
    let text = consul_mine_text::read_file(path, MAX_BYTES).map_err(Error::unreadable);
    text.and_then(|text| syntax::document(&text, repeats)).map_err(|error| error.in_file(path))
}
