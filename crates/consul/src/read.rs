//! Reading keys.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use crate::results::Results;
use crate::write::{WireOp, body, rolled_back};
use crate::{Client, Error, OpError};

/// A reply is parsed in pieces that stay in the processor's cache.
const PIECE_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    Key(String),
    /// Every key that starts with this text.
    Tree(String),
}

/// A key as Consul sent it.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Entry<'a> {
    #[serde(borrow)]
    pub key: Cow<'a, str>,
    #[serde(default)]
    pub session: Option<&'a str>,
    pub flags: u64,
    pub modify_index: u64,
    /// In base64.
    #[serde(default, rename = "Value")]
    pub encoded: Option<&'a str>,
}

impl Entry<'_> {
    /// A value that is not base64 reads as empty.
    pub fn value(&self) -> Vec<u8> {
        self.decode().unwrap_or_default()
    }

    /// The value of the key.
    pub fn decode(&self) -> Result<Vec<u8>, Error> {
        static ENGINE: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));
        ENGINE
            .decode(self.encoded.unwrap_or_default())
            .map_err(|_| Error::NotBase64 { key: self.key.to_string() })
    }
}

/// The state of a folder, as a blocking query reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub index: u64,
    pub is_empty: bool,
}

impl Client {
    /// Passes `found` the entries of one snapshot. A missing key is left out.
    ///
    /// So is a key that the token may not read: [`Self::probe`] tells the two apart.
    pub async fn snapshot(&self, reads: &[Read], mut found: impl FnMut(Entry)) -> Result<(), Error> {
        let mut ops: Vec<_> = reads.iter().map(WireOp::from).collect();
        while !ops.is_empty() {
            let request = self.read_request(Method::PUT, "txn").body(body(&ops));
            let mut reply = self.send(request, "reading keys").await?;
            if reply.is(StatusCode::CONFLICT) {
                drop_missing(&mut ops, rolled_back(reply).await?)?;
                continue;
            }
            self.check_staleness(&reply)?;
            let mut results = Results::default();
            while let Some(chunk) = reply.response.chunk().await.map_err(|error| self.unreachable(&error))? {
                for piece in chunk.chunks(PIECE_BYTES) {
                    results.feed(piece, &mut found).map_err(|error| self.not_consul(error))?;
                }
            }
            return if results.is_complete() {
                Ok(())
            } else {
                Err(self.not_consul("its reply lists no results"))
            };
        }
        Ok(())
    }

    /// Fails if the token may not read `folder`, and otherwise returns the index of the latest write to KV.
    ///
    /// Only a read of a single key says "denied". Every other kind of read looks empty.
    pub async fn probe(&self, folder: &str) -> Result<u64, Error> {
        let request = self.read_request(Method::GET, &format!("kv/{folder}=probe"));
        let reply = self.send(request, &format!("reading {folder}")).await?;
        self.check_staleness(&reply)?;
        reply.number("X-Consul-Index")
    }

    /// The keys that start with `start`, held by a session or not.
    pub async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        let request = self.read_request(Method::GET, &format!("kv/{start}?keys"));
        let reply = self.send(request, &format!("listing {start}")).await?;
        self.check_staleness(&reply)?;
        reply.number("X-Consul-Index")?;
        if reply.is(StatusCode::NOT_FOUND) { Ok(Vec::new()) } else { reply.json().await }
    }

    /// The names of all datacenters that the local one knows, its own too.
    pub async fn datacenters(&self) -> Result<BTreeSet<String>, Error> {
        let request = self.request(Method::GET, "catalog/datacenters");
        self.send(request, "listing the datacenters").await?.json().await
    }

    /// Blocks until a key in `folder` changes after `index`, or for about `wait`. Index 0 returns at once.
    pub async fn wait_for_change(&self, folder: &str, index: u64, wait: Duration) -> Result<Change, Error> {
        // Asked without its slash, the folder is listed as one name however much it holds.
        let name = folder.trim_end_matches('/');
        let path = format!("kv/{name}?keys&separator=/&index={index}&wait={}ms", wait.as_millis());
        // Consul adds up to a sixteenth to the wait.
        let request = self.read_request(Method::GET, &path).timeout(wait + wait / 16 + self.deadline());
        let reply = self.send_with(None, request, &format!("watching {folder}")).await?;
        let change =
            Change { index: reply.number("X-Consul-Index")?, is_empty: reply.is(StatusCode::NOT_FOUND) };
        // Reading the body frees the connection for the next wait.
        reply.response.bytes().await.map_err(|error| self.unreachable(&error))?;
        Ok(change)
    }
}

/// One missing key fails a whole transaction, and Consul names them all.
fn drop_missing(ops: &mut Vec<WireOp>, mut errors: Vec<OpError>) -> Result<(), Error> {
    if let Some(error) = errors.iter().find(|error| error.is_denied()) {
        return Err(Error::Denied { what: "reading keys".into(), text: error.what.clone() });
    }
    errors.sort_by_key(|error| error.op);
    errors.dedup_by_key(|error| error.op);
    if errors.is_empty() || !errors.iter().all(|error| error.is_missing_key() && error.op < ops.len()) {
        return Err(Error::RolledBack(errors));
    }
    for error in errors.iter().rev() {
        ops.remove(error.op);
    }
    Ok(())
}
