//! What a host wants to have in Consul.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use consul_mine_layout::{Column, FunctionHealth, FunctionName, MAX_VALUE_BYTES, index};
use consul_mine_target::Grains;
use serde::Serialize;
use serde_json::Value;

pub type Bytes = Arc<[u8]>;

/// JSON readers give up on deeper values, and the state file adds a few levels of its own.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub(super) grains: Bytes,
    /// `None` for a host with too many grains to index.
    pub(super) index: Option<BTreeSet<Column>>,
    pub functions: BTreeMap<FunctionName, Function>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub content: Content,
    pub health: FunctionHealth,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Value(Bytes),
    /// It has `allow_tgt`, so only a marker is published.
    Restricted,
    /// It has not succeeded since the agent started. Whatever the last run published stays.
    Pending,
}

impl Desired {
    /// A host with no functions yet.
    pub fn new(grains: &Grains) -> Result<Self, String> {
        let bytes = encode(grains, grains.values().map(depth).max().unwrap_or(0) + 1);
        let grains_bytes = bytes.map_err(|cause| format!("the grains cannot be published: {cause}"))?;
        Ok(Self { grains: grains_bytes, index: index::columns(grains), functions: BTreeMap::new() })
    }

    pub fn index(&self) -> impl Iterator<Item = &Column> {
        self.index.iter().flatten()
    }

    /// Every column that the host may have a use for, but its record.
    pub(super) fn columns(&self) -> BTreeSet<Column> {
        let functions = self.functions.iter().map(|(name, function)| function.content.column(name));
        [Column::Grains, Column::Unindexed]
            .into_iter()
            .chain(self.index().cloned())
            .chain(functions)
            .collect()
    }
}

impl Content {
    /// A value as it is stored: compact JSON with sorted keys, so that the same data gives the same bytes.
    pub fn of(value: &Value) -> Result<Self, String> {
        encode(value, depth(value)).map(Self::Value)
    }

    pub fn column(&self, name: &FunctionName) -> Column {
        match self {
            Self::Restricted => Column::Restricted(name.clone()),
            Self::Value(_) | Self::Pending => Column::Data(name.clone()),
        }
    }
}

impl From<Content> for Function {
    fn from(content: Content) -> Self {
        Self { content, health: FunctionHealth::default() }
    }
}

fn encode(value: &impl Serialize, depth: usize) -> Result<Bytes, String> {
    if depth > MAX_DEPTH {
        return Err(format!("the value nests {depth} levels deep, over the limit of {MAX_DEPTH}"));
    }
    match serde_json::to_vec(value).map_err(|error| error.to_string())? {
        bytes if bytes.len() > MAX_VALUE_BYTES => Err(format!(
            "the value is {} bytes, over Consul's limit of {MAX_VALUE_BYTES} (512 KiB)",
            bytes.len()
        )),
        bytes => Ok(bytes.into()),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
