//! Taking a value apart, for the forms that do not nest.

use consul_mine_read::Host;
use serde_json::{Map, Value};

/// The members of a list. Anything else is its own only member.
pub fn members(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Text as it is, and the rest as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn grains(host: &Host) -> Map<String, Value> {
    host.parse_grains().unwrap_or_default()
}
