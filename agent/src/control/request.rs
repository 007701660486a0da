//! What the agent can be asked, and reading it from the command line.

use std::io::{self, Read};

use consul_mine_cli::Failure;
use consul_mine_layout::{FunctionName, MAX_VALUE_BYTES};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::Import;
use crate::publish::Content;

/// Leaves room for a value of the largest size that is indented or escaped.
const MAX_SEND_BYTES: usize = 6 * MAX_VALUE_BYTES;
pub const MAX_IMPORT_BYTES: usize = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Send { name: FunctionName, value: Value },
    Delete(FunctionName),
    Flush,
    Update,
    Import(Import),
    Status,
}

impl Request {
    pub fn send(name: FunctionName, json: &str) -> Result<Self, Failure> {
        let refused = |cause| Failure::usage(format!("{name} was refused: {cause}"));
        let input = if json == "-" { read_input(MAX_SEND_BYTES).map_err(refused)? } else { json.into() };
        let value = serde_json::from_slice(&input).map_err(|error| {
            refused(format!("it is not JSON ({error}); text needs its quotes, as in '\"web\"'"))
        })?;
        Content::of(&value).map_err(refused)?;
        Ok(Self::Send { name, value })
    }

    pub fn import() -> Result<Self, Failure> {
        let input = read_input(MAX_IMPORT_BYTES);
        let import =
            input.and_then(|input| serde_json::from_slice(&input).map_err(|error| error.to_string()));
        import.map(Self::Import).map_err(|cause| Failure::usage(format!("cannot import: {cause}")))
    }
}

fn read_input(limit: usize) -> Result<Vec<u8>, String> {
    let mut input = Vec::new();
    io::stdin()
        .take(limit as u64 + 1)
        .read_to_end(&mut input)
        .map_err(|error| format!("standard input: {error}"))?;
    if input.len() > limit {
        return Err(format!(
            "the input is more than {limit} bytes, and a value may have {MAX_VALUE_BYTES} (512 KiB)"
        ));
    }
    Ok(input.strip_prefix("\u{feff}".as_bytes()).map(<[u8]>::to_vec).unwrap_or(input))
}
