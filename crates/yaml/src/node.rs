//! A document as a tree that remembers its lines.

use std::rc::Rc;

use serde_json::Value;

pub(crate) struct Node {
    pub line: usize,
    pub kind: Kind,
    pub size: Size,
}

pub(crate) enum Kind {
    /// `bare` says that it had neither quotes nor a tag.
    Scalar {
        text: String,
        value: Value,
        bare: bool,
    },
    List(Vec<Rc<Node>>),
    Mapping(Vec<Entry>),
}

#[derive(Clone)]
pub(crate) struct Entry {
    /// The key as JSON would have it.
    pub name: String,
    pub key: Rc<Node>,
    pub value: Rc<Node>,
}

/// What a node comes to with its aliases followed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub values: usize,
    pub text: usize,
    pub depth: usize,
}

impl Node {
    pub fn to_value(&self) -> Value {
        match &self.kind {
            Kind::Scalar { value, .. } => value.clone(),
            Kind::List(items) => items.iter().map(|item| item.to_value()).collect(),
            Kind::Mapping(entries) => entries.iter().map(|e| (e.name.clone(), e.value.to_value())).collect(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Scalar { value: Value::Null, .. })
    }

    /// Whether this is `word` with no quotes.
    pub fn is_bare(&self, word: &str) -> bool {
        matches!(&self.kind, Kind::Scalar { text, bare: true, .. } if text == word)
    }
}
