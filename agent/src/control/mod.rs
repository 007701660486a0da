//! The control socket. A client sends one JSON request and closes its half; the agent sends one reply.

mod client;
mod server;
mod socket;
mod status;

pub use client::ask;
use consul_mine_cli::Failure;
use consul_mine_layout::{FunctionName, MAX_VALUE_BYTES};
use consul_mine_publish::MAX_REASON_BYTES;
use serde::{Deserialize, Serialize};
pub use server::{Asked, Server};
pub use status::{FunctionStatus, ReadyStatus, RunStatus, State, Status, StatusForm, lack_of_copies};

use crate::host::{Import, Report};
use crate::state::Origin;

#[derive(Serialize, Deserialize)]
struct Message<R> {
    request: R,
    timeout_ms: u64,
}

pub type Reply = Result<Status, Failure>;

/// Leaves room for a value of the largest size that is indented or escaped.
const MAX_SEND_BYTES: usize = 6 * MAX_VALUE_BYTES;
const MAX_IMPORT_BYTES: usize = 16 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Delete(FunctionName),
    Flush,
    Update,
    Import(Box<Report>),
    Status,
    Drain {
        reason: Option<String>,
        for_ms: Option<u64>,
    },
    Undrain,
    /// Whether the request would change anything.
    Test(Box<Request>),
}

impl Request {
    pub fn send(name: FunctionName, json: &str) -> Result<Self, Failure> {
        let refused = |cause| Failure::usage(format!("{name} was refused: {cause}"));
        let input = if json == "-" { read_input(MAX_SEND_BYTES).map_err(refused)? } else { json.into() };
        let value = serde_json::from_str(&input).map_err(|error| {
            refused(format!("it is not JSON ({error}); text needs its quotes, as in '\"web\"'"))
        })?;
        Ok(Self::Import(Box::new(Report::of_value(name, value).map_err(Failure::usage)?)))
    }

    /// Reads the report from standard input.
    pub fn import() -> Result<Self, Failure> {
        let refused = |cause: String| Failure::usage(format!("cannot import: {cause}"));
        let input = read_input(MAX_IMPORT_BYTES).map_err(refused)?;
        let import: Import = serde_json::from_str(&input).map_err(|error| refused(error.to_string()))?;
        let origin = Origin::now(import.pid());
        Ok(Self::Import(Box::new(import.into_report(origin).map_err(refused)?)))
    }

    pub fn tested_if(self, is_test: bool) -> Self {
        if is_test { Self::Test(Box::new(self)) } else { self }
    }

    /// Salt often asks straight after it has edited the minion's files, so edits are taken in first.
    pub fn depends_on_files(&self) -> bool {
        matches!(self, Self::Update | Self::Import(_) | Self::Test(_))
    }
}

pub fn parse_reason(text: &str) -> Result<String, String> {
    if text.len() > MAX_REASON_BYTES {
        return Err(format!("it is {} bytes, over the limit of {MAX_REASON_BYTES}", text.len()));
    }
    Ok(text.to_owned())
}

fn read_input(limit: usize) -> Result<String, String> {
    consul_mine_text::read_text(std::io::stdin(), limit).map_err(|error| match error {
        consul_mine_text::Error::TooLong(_) => {
            format!("the input is more than {limit} bytes, and a value may have {MAX_VALUE_BYTES} (512 KiB)")
        }
        other => format!("standard input: {other}"),
    })
}
