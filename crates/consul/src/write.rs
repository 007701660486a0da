//! Writing keys, under a session or not.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use crate::wire::WireOp;
use crate::{Client, Error, SessionId};

/// Consul's default limit on the body of a transaction.
pub const MAX_TXN_BYTES: usize = 512 * 1024;
/// More than the JSON around one operation's key and value takes, with a namespace and a partition.
const OP_OVERHEAD_BYTES: usize = 272;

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

impl<'a> From<&Op<'a>> for WireOp<'a> {
    fn from(op: &Op<'a>) -> Self {
        match *op {
            Op::Lock { key, value, flags, session } => {
                let value = Some(STANDARD.encode(value));
                Self { verb: "lock", key, value, flags: Some(flags), session: Some(&session.0), index: None }
            }
            Op::Set { key, value, flags } => {
                let value = Some(STANDARD.encode(value));
                Self { verb: "set", key, value, flags: Some(flags), ..Self::default() }
            }
            Op::Delete { key } => Self { verb: "delete", key, ..Self::default() },
            Op::DeleteTree { prefix } => Self { verb: "delete-tree", key: prefix, ..Self::default() },
            Op::Check { key, index: None } => Self { verb: "check-not-exists", key, ..Self::default() },
            Op::Check { key, index } => Self { verb: "check-index", key, index, ..Self::default() },
        }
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
        let reply = self
            .send(
                self.request(Method::PUT, "txn").body(self.tenancy().transaction_body(&ops)),
                "writing keys",
            )
            .await?;
        if reply.is(StatusCode::CONFLICT) {
            return Err(Error::RolledBack(reply.rolled_back().await?));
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
