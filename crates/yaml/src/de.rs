//! Feeds the tree to serde, and gives each error the line of the key that it arose under.

use std::rc::Rc;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Unexpected, Visitor};
use serde_json::Value;

use crate::Error;
use crate::error::holds_token;
use crate::node::{Entry, Kind, Node};

pub(crate) fn from_root<T: DeserializeOwned>(root: Option<Rc<Node>>) -> Result<T, Error> {
    let (line, entries) = match root.as_deref().filter(|root| !root.is_null()) {
        None => (1, [].as_slice()),
        Some(Node { line, kind: Kind::Mapping(entries), .. }) => (*line, entries.as_slice()),
        Some(node) => return Err(wrong_kind(node, "a mapping of `key: value` lines").or_at(node.line, None)),
    };
    T::deserialize(de::value::MapAccessDeserializer::new(Entries::new(entries)))
        .map_err(|error| error.or_at(line, None))
}

fn wrong_kind(node: &Node, expected: &str) -> Error {
    match &node.kind {
        Kind::Scalar { text, bare: true, .. } if text.contains(':') && expected.contains("mapping") => {
            Error::new(format!("expected {expected}, found text; a key's colon needs a space after it"))
        }
        Kind::Scalar { value, .. } => Error::invalid_type(unexpected(value), &expected),
        Kind::List(_) => Error::invalid_type(Unexpected::Seq, &expected),
        Kind::Mapping(_) => Error::invalid_type(Unexpected::Map, &expected),
    }
}

fn unexpected(scalar: &Value) -> Unexpected<'static> {
    match scalar {
        Value::Null => Unexpected::Unit,
        Value::Bool(truth) => Unexpected::Bool(*truth),
        Value::Number(_) => Unexpected::Unsigned(0),
        _ => Unexpected::Str(""),
    }
}

struct Reader<'a>(&'a Node);

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.kind {
            Kind::Scalar { value: Value::Number(number), .. } => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (_, Some(whole)) => visitor.visit_i64(whole),
                _ => number.clone().deserialize_any(visitor).map_err(Error::custom),
            },
            Kind::Scalar { value: Value::Bool(truth), .. } => visitor.visit_bool(*truth),
            Kind::Scalar { value: Value::Null, .. } => visitor.visit_unit(),
            Kind::Scalar { text, .. } => visitor.visit_str(text),
            Kind::List(items) => visitor.visit_seq(Items(items.iter())),
            Kind::Mapping(entries) => visitor.visit_map(Entries::new(entries)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.kind {
            Kind::Scalar { text, .. } if !self.0.is_bare("") => visitor.visit_str(text),
            _ => Err(wrong_kind(self.0, "text")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.kind {
            Kind::List(items) => visitor.visit_seq(Items(items.iter())),
            _ if self.0.is_null() => visitor.visit_seq(Items([].iter())),
            _ => Err(wrong_kind(self.0, "a list")),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.0.kind {
            Kind::Mapping(entries) => visitor.visit_map(Entries::new(entries)),
            _ if self.0.is_null() => visitor.visit_map(Entries::new(&[])),
            _ => Err(wrong_kind(self.0, "a mapping")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match &self.0.kind {
            Kind::Scalar { text, .. } => visitor.visit_enum(StrDeserializer::new(text)),
            _ => Err(wrong_kind(self.0, "text")),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct identifier
    }
}

struct Items<'a>(std::slice::Iter<'a, Rc<Node>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let read = |item: &Rc<Node>| seed.deserialize(Reader(item)).map_err(|e| e.or_at(item.line, None));
        self.0.next().map(read).transpose()
    }
}

struct Entries<'a> {
    rest: std::slice::Iter<'a, Entry>,
    current: Option<&'a Entry>,
}

impl<'a> Entries<'a> {
    fn new(entries: &'a [Entry]) -> Self {
        Self { rest: entries.iter(), current: None }
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.current = self.rest.next();
        let Some(Entry { name, key, .. }) = self.current else { return Ok(None) };
        seed.deserialize(StrDeserializer::<Error>::new(name)).map(Some).map_err(|e| e.or_at(key.line, None))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let Entry { name, key, value } = self.current.ok_or_else(|| Error::new("a value without a key"))?;
        seed.deserialize(Reader(value)).map_err(|error| {
            // A type's own message may quote what it was given. A `token:abc` line that is indented too far
            // becomes part of the value above it.
            let secret = name == "token"
                || matches!(&value.kind, Kind::Scalar { text, .. } if holds_token(text).is_some());
            let error = match &value.kind {
                Kind::Scalar { .. } if secret => Error::new("not valid (not shown, as it may hold a token)"),
                _ if secret => wrong_kind(value, "text"),
                _ => error,
            };
            error.or_at(key.line, Some(name))
        })
    }
}
