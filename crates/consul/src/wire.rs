//! Transactions as Consul's API spells them.

use serde::Serialize;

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
    pub verb: &'static str,
    pub key: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flags: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<u64>,
}

impl Tenancy {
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
        let items: Vec<_> = ops.iter().map(|op| Item::Kv(Placed { op, tenancy: self })).collect();
        serde_json::to_vec(&items).expect("operations hold only text and numbers")
    }
}
