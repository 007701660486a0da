//! Writing keys, under a session or not.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use crate::client::Reply;
use crate::{Client, Error, OpError, Read, SessionId};

/// Consul's default limit on the body of a transaction.
pub const MAX_TXN_BYTES: usize = 512 * 1024;
/// More than the JSON around one operation's key and value takes.
const OP_OVERHEAD_BYTES: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op<'a> {
    /// Sets a key and holds it, unless another session does.
    Lock { key: &'a str, value: &'a [u8], flags: u64, session: &'a SessionId },
    /// Sets a key, whoever holds it. The holder stays.
    Set { key: &'a str, value: &'a [u8], flags: u64 },
    /// Deletes a key, whoever holds it.
    Delete { key: &'a str },
    /// Deletes every key that starts with `prefix`.
    DeleteTree { prefix: &'a str },
    /// Fails unless the key was last changed at `index`, or is missing for `None`.
    Check { key: &'a str, index: Option<u64> },
}

impl Op<'_> {
    /// What an operation with a key and a value of these sizes counts towards [`MAX_TXN_BYTES`], at most.
    pub fn wire_bytes(key: usize, value: usize) -> usize {
        OP_OVERHEAD_BYTES + key + value.div_ceil(3) * 4
    }
}

impl Client {
    /// Applies all of `ops` or none. Returns each key that was set or checked, with its index.
    pub async fn transact(&self, ops: &[Op<'_>]) -> Result<Vec<(String, u64)>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Applied {
            results: Option<Vec<Item>>,
        }
        #[derive(Deserialize)]
        struct Item {
            #[serde(rename = "KV")]
            entry: Written,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Written {
            key: String,
            modify_index: u64,
        }
        let ops: Vec<_> = ops.iter().map(WireOp::from).collect();
        let reply = self.send(self.request(Method::PUT, "txn").body(body(&ops)), "writing keys").await?;
        if reply.is(StatusCode::CONFLICT) {
            return Err(Error::RolledBack(rolled_back(reply).await?));
        }
        let applied: Applied = reply.json().await?;
        let results = applied.results.unwrap_or_default();
        Ok(results.into_iter().map(|item| (item.entry.key, item.entry.modify_index)).collect())
    }

    /// Like [`Op::Lock`], for a value that base64 would make too large for a transaction.
    /// False when another session holds the key.
    pub async fn acquire(
        &self,
        key: &str,
        value: &[u8],
        flags: u64,
        session: &SessionId,
    ) -> Result<bool, Error> {
        let request = self.request(Method::PUT, &format!("kv/{key}?acquire={session}&flags={flags}"));
        self.send(request.body(value.to_vec()), &format!("writing {key}")).await?.json().await
    }

    /// Like [`Op::Check`] and [`Op::Set`] of one key, for a value that is too large for a transaction.
    /// False when the check fails.
    pub async fn replace(
        &self,
        key: &str,
        value: &[u8],
        flags: u64,
        index: Option<u64>,
    ) -> Result<bool, Error> {
        let request =
            self.request(Method::PUT, &format!("kv/{key}?cas={}&flags={flags}", index.unwrap_or(0)));
        self.send(request.body(value.to_vec()), &format!("writing {key}")).await?.json().await
    }
}

#[derive(Serialize)]
pub(crate) enum WireOp<'a> {
    #[serde(rename = "KV")]
    Kv(Fields<'a>),
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Fields<'a> {
    verb: &'static str,
    key: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flags: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<&'a SessionId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u64>,
}

impl<'a> From<&'a Read> for WireOp<'a> {
    fn from(read: &'a Read) -> Self {
        Self::Kv(match read {
            Read::Key(key) => Fields { verb: "get", key, ..Fields::default() },
            Read::Tree(key) => Fields { verb: "get-tree", key, ..Fields::default() },
        })
    }
}

impl<'a> From<&Op<'a>> for WireOp<'a> {
    fn from(op: &Op<'a>) -> Self {
        Self::Kv(match *op {
            Op::Lock { key, value, flags, session } => {
                let value = Some(STANDARD.encode(value));
                Fields { verb: "lock", key, value, flags: Some(flags), session: Some(session), index: None }
            }
            Op::Set { key, value, flags } => {
                let value = Some(STANDARD.encode(value));
                Fields { verb: "set", key, value, flags: Some(flags), ..Fields::default() }
            }
            Op::Delete { key } => Fields { verb: "delete", key, ..Fields::default() },
            Op::DeleteTree { prefix } => Fields { verb: "delete-tree", key: prefix, ..Fields::default() },
            Op::Check { key, index: None } => Fields { verb: "check-not-exists", key, ..Fields::default() },
            Op::Check { key, index } => Fields { verb: "check-index", key, index, ..Fields::default() },
        })
    }
}

pub(crate) fn body(ops: &[WireOp]) -> Vec<u8> {
    serde_json::to_vec(ops).expect("operations hold only text and numbers")
}

pub(crate) async fn rolled_back(reply: Reply<'_>) -> Result<Vec<OpError>, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct RolledBack {
        errors: Vec<OpError>,
    }
    Ok(reply.json::<RolledBack>().await?.errors)
}
