//! Transactions as Consul's API spells them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::client::Reply;
use crate::{Client, Error, Op, OpError, Read, SessionId};

/// Where the keys are in Consul Enterprise, if not where the token is.
#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Tenancy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct WireOp<'a> {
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
        match read {
            Read::Key(key) => Self { verb: "get", key, ..Self::default() },
            Read::Tree(key) => Self { verb: "get-tree", key, ..Self::default() },
        }
    }
}

impl<'a> From<&Op<'a>> for WireOp<'a> {
    fn from(op: &Op<'a>) -> Self {
        match *op {
            Op::Lock { key, value, flags, session } => {
                let value = Some(STANDARD.encode(value));
                Self { verb: "lock", key, value, flags: Some(flags), session: Some(session), index: None }
            }
            Op::Unlock { key, value, flags, session } => {
                Self { verb: "unlock", ..Self::from(&Op::Lock { key, value, flags, session }) }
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
    /// Consul Enterprise takes the namespace and the partition from each operation, and not from the headers.
    pub(crate) fn transaction_body(&self, ops: &[WireOp]) -> Vec<u8> {
        #[derive(Serialize)]
        struct Placed<'a> {
            #[serde(flatten)]
            op: &'a WireOp<'a>,
            #[serde(flatten)]
            tenancy: &'a Tenancy,
        }
        #[derive(Serialize)]
        enum Item<'a> {
            #[serde(rename = "KV")]
            Kv(Placed<'a>),
        }
        let items: Vec<_> = ops.iter().map(|op| Item::Kv(Placed { op, tenancy: self.tenancy() })).collect();
        serde_json::to_vec(&items).expect("operations hold only text and numbers")
    }
}

pub(crate) async fn rolled_back(reply: Reply<'_>) -> Result<Vec<OpError>, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct RolledBack {
        errors: Vec<OpError>,
    }
    Ok(reply.json::<RolledBack>().await?.errors)
}
