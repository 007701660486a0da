//! What a read brings back of one host.

use consul_mine_layout::HostRecord;
use serde::{Serialize, Serializer};
use serde_json::Value;

/// A function is named here by its position among the wanted ones.
#[derive(Debug, Default)]
pub struct Host {
    values: Vec<(usize, Json)>,
    /// One bit for each function.
    restricted: u32,
    /// The index at which the latest of the values was written.
    pub written_at: u64,
    pub grains: Option<Json>,
    /// `None` unless it is wanted and can be read.
    pub record: Option<Box<HostRecord>>,
}

/// Valid JSON, kept as text. As trees, the values of a fleet would take ten times the memory.
#[derive(Debug, Hash)]
pub struct Json(Box<[u8]>);

impl Host {
    pub(super) fn add_value(&mut self, function: usize, value: Json, written_at: u64) {
        self.values.reserve_exact(1);
        self.values.push((function, value));
        self.written_at = self.written_at.max(written_at);
    }

    pub(super) fn restrict(&mut self, function: usize) {
        self.restricted |= 1 << function;
    }

    pub fn value(&self, function: usize) -> Option<&Json> {
        self.values.iter().find(|(own, _)| *own == function).map(|(_, value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = &Json> {
        self.values.iter().map(|(_, value)| value)
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_empty()
    }

    pub fn restricts(&self, function: usize) -> bool {
        self.restricted >> function & 1 == 1
    }

    pub(super) fn restricts_any(&self) -> bool {
        self.restricted != 0
    }
}

impl Json {
    pub(super) fn new(bytes: Vec<u8>) -> serde_json::Result<Self> {
        serde_json::from_slice::<Value>(&bytes).map(|_| Self(bytes.into()))
    }

    pub fn parse(&self) -> Value {
        serde_json::from_slice(&self.0).expect("it was parsed once before")
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.parse().serialize(to)
    }
}
