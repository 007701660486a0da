//! What a host wants to have in Consul.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use consul_mine_layout::{
    Column, FunctionHealth, FunctionName, MAX_VALUE_BYTES, NoLongerPublished, Out, Remember, index,
};
use consul_mine_target::Grains;
use serde::Serialize;
use serde_json::Value;

use crate::limits::fit_withheld;

pub type Bytes = Arc<[u8]>;

/// JSON readers give up on deeper values, and the state file adds a few levels of its own.
const MAX_DEPTH: usize = 100;

/// What the publisher is asked to bring about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Order {
    /// `None` withdraws a host that this publisher has published. At the start, it leaves Consul as it is.
    pub desired: Option<Arc<Desired>>,
    /// Raise it to have Consul checked at once, and [`crate::Report::confirmed`] follows.
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub(crate) grains: Bytes,
    pub(crate) withheld_grains: Vec<String>,
    pub(crate) private_grains: Vec<String>,
    /// `None` for a host with too many grains to index.
    pub(crate) index: Option<BTreeSet<Column>>,
    /// All of them, also those that are not served at present.
    pub functions: BTreeMap<FunctionName, Function>,
    pub remember: Remember,
    /// The address of the host's default route.
    pub address: Option<String>,
    /// Salt's mine holds no name of this host beyond `functions` and `deleted`.
    pub settled: bool,
    /// Names that the host has deleted, and that Salt's mine may still hold.
    pub deleted: BTreeSet<FunctionName>,
    /// Names whose values only stand in until the minion reports. Salt's mine may have others.
    pub provisional: BTreeSet<FunctionName>,
    /// The record has as many of these names as fit in 1 KiB of each kind.
    pub no_longer_published: NoLongerPublished,
    /// The functions whose JSON form is not Salt's exact value. Each has a `restricted` marker beside its value.
    pub inexact: BTreeSet<FunctionName>,
    /// While this is set, the host holds its id, and has only copies of its grains and values.
    pub out: Option<Out>,
    /// The functions that have only copies, while the rest of the host is served.
    pub unready_functions: BTreeSet<FunctionName>,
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
    /// It has no value, and what an earlier run published under its name came from another call.
    NoValue,
}

impl Desired {
    /// A host with no functions yet. `withheld` has the `a:b` paths that were taken out of its grains.
    pub fn new(grains: &Grains, withheld: &[String]) -> Result<Self, String> {
        let refuse = |cause| format!("the grains cannot be published: {cause}");
        let deepest = grains.values().map(depth).max().unwrap_or(0) + 1;
        Ok(Self {
            grains: encode(grains, deepest).map_err(refuse)?,
            withheld_grains: fit_withheld(withheld).map_err(refuse)?,
            index: index::columns(grains, withheld),
            functions: BTreeMap::new(),
            private_grains: Vec::new(),
            remember: Remember::default(),
            address: None,
            settled: true,
            provisional: BTreeSet::new(),
            inexact: BTreeSet::new(),
            no_longer_published: NoLongerPublished::default(),
            deleted: BTreeSet::new(),
            out: None,
            unready_functions: BTreeSet::new(),
        })
    }

    /// Says which of the withheld paths are merely not listed in `public_grains`.
    pub fn set_private_grains(&mut self, paths: &[String]) {
        let paths: BTreeSet<_> = paths.iter().collect();
        self.private_grains =
            self.withheld_grains.iter().filter(|path| paths.contains(path)).cloned().collect();
    }

    pub fn index(&self) -> impl Iterator<Item = &Column> {
        self.index.iter().flatten()
    }

    /// Whether default answers have this function.
    pub(crate) fn serves(&self, name: &FunctionName) -> bool {
        self.out.is_none() && !self.unready_functions.contains(name)
    }
}

impl Content {
    /// A value as it is stored: compact JSON, with its keys in their order.
    pub fn of(value: &Value) -> Result<Self, String> {
        encode(value, depth(value)).map(Self::Value)
    }

    pub fn column(&self, name: &FunctionName) -> Column {
        match self {
            Self::Restricted => Column::Restricted(name.clone()),
            Self::Value(_) | Self::Pending | Self::NoValue => Column::Data(name.clone()),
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
