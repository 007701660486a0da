//! Reading keys.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use crate::client::{READS_A_PART, Reply};
use crate::results::{Results, Summary};
use crate::wire::WireOp;
use crate::{Client, Error, MAX_TXN_OPS, Op, OpError};

/// A reply is parsed in pieces that stay in the processor's cache.
const PIECE_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    Key(String),
    /// Every key that starts with this text.
    Tree(String),
}

impl Read {
    pub fn text(&self) -> &str {
        let (Self::Key(text) | Self::Tree(text)) = self;
        text
    }

    pub fn finds(&self, key: &str) -> bool {
        match self {
            Self::Key(own) => key == own,
            Self::Tree(start) => key.starts_with(start),
        }
    }

    /// Whether this is a start of all that `other` finds.
    pub fn covers(&self, other: &Self) -> bool {
        matches!(self, Self::Tree(_)) && self.finds(other.text())
    }
}

impl<'a> From<&'a Read> for WireOp<'a> {
    fn from(read: &'a Read) -> Self {
        match read {
            Read::Key(key) => Self { verb: "get", key, ..Self::default() },
            Read::Tree(key) => Self { verb: "get-tree", key, ..Self::default() },
        }
    }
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
    pub encoded: Option<&'a [u8]>,
}

impl Entry<'_> {
    /// The value of the key.
    pub fn decode(&self) -> Result<Vec<u8>, Error> {
        static ENGINE: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD));
        ENGINE
            .decode(self.encoded.unwrap_or_default())
            .map_err(|_| Error::NotBase64 { key: self.key.to_string() })
    }
}

impl Client {
    /// Passes `found` the entries of one snapshot. A missing key is left out.
    ///
    /// So is a key that the token may not read: [`Self::check_readable`] tells the two apart.
    pub async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        self.read_entries(reads, found).await.map(drop)
    }

    /// Like [`Self::snapshot`], but fails if Consul says that it left out a key, as newer ones do.
    pub async fn complete_snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        if self.read_entries(reads, found).await?.is_filtered {
            return Err(self.denied("reading keys", READS_A_PART));
        }
        Ok(())
    }

    async fn read_entries(&self, reads: &[Read], mut found: impl FnMut(Entry)) -> Result<Summary, Error> {
        let mut ops: Vec<_> = reads.iter().map(WireOp::from).collect();
        while !ops.is_empty() {
            let request = self.read_request(Method::PUT, "txn").body(self.tenancy().transaction_body(&ops));
            let mut reply = self.send(request, "reading keys").await?;
            if reply.is(StatusCode::CONFLICT) {
                self.drop_missing(&mut ops, reply.rolled_back().await?)?;
                continue;
            }
            self.check_staleness(&reply)?;
            let mut results = Results::default();
            while let Some(chunk) = reply.response.chunk().await.map_err(|error| self.unreachable(&error))? {
                for piece in chunk.chunks(PIECE_BYTES) {
                    results.feed(piece, &mut found).map_err(|error| self.not_consul(error))?;
                }
            }
            return results.finish().ok_or_else(|| self.not_consul("its reply lists no results"));
        }
        Ok(Summary { is_filtered: false })
    }

    /// One missing key fails a whole transaction, and Consul names them all.
    fn drop_missing(&self, ops: &mut Vec<WireOp>, mut errors: Vec<OpError>) -> Result<(), Error> {
        if let Some(error) = errors.iter().find(|error| error.is_denied()) {
            return Err(self.denied("reading keys", &error.what));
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

    /// Fails if the token may not read one of these keys, or of these folders with their closing slashes.
    ///
    /// A check of a key's index needs the right to read the key. So one transaction of checks, which are all
    /// bound to fail, tells by its errors whether any is denied.
    pub async fn check_readable(&self, places: &[String]) -> Result<(), Error> {
        for places in places.chunks(MAX_TXN_OPS) {
            let keys: Vec<_> = places.iter().map(|place| probed_key(place)).collect();
            let ops: Vec<_> =
                keys.iter().map(|key| WireOp::from(&Op::Check { key, index: Some(0) })).collect();
            let request = self.read_request(Method::PUT, "txn").body(self.tenancy().transaction_body(&ops));
            let reply = self.send(request, &format!("reading {}", places[0])).await?;
            if !reply.is(StatusCode::CONFLICT) {
                return Err(self.not_consul(format!("HTTP {} to a failing check", reply.response.status())));
            }
            if let Some(error) = reply.rolled_back().await?.iter().find(|error| error.is_denied()) {
                let place = places.get(error.op).unwrap_or(&places[0]);
                return Err(self.denied(&format!("reading {place}"), &error.what));
            }
        }
        Ok(())
    }

    /// Fails if the token may not read `folder`, and otherwise returns the index of the latest write to KV.
    pub async fn probe(&self, folder: &str) -> Result<u64, Error> {
        self.probe_reply(folder).await?.number("X-Consul-Index")
    }

    /// Like [`Self::probe`], but `None` if it may have been the leader that answered.
    pub async fn probe_follower(&self, folder: &str) -> Result<Option<u64>, Error> {
        let reply = self.probe_reply(folder).await?;
        let is_leader = reply.knows_leader() && reply.ms_since_leader()? == 0;
        let index = reply.number("X-Consul-Index")?;
        Ok((!is_leader).then_some(index))
    }

    async fn probe_reply(&self, folder: &str) -> Result<Reply<'_>, Error> {
        let request = self.read_request(Method::GET, &format!("kv/{}", probed_key(folder)));
        let reply = self.send(request, &format!("reading {folder}")).await?;
        self.check_staleness(&reply)?;
        Ok(reply)
    }

    /// The keys that start with `start`, held by a session or not.
    pub async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        self.list(start, "keys").await
    }

    /// The keys in `folder`, and its subfolders with their closing slashes. Consul walks all that is below.
    pub async fn children(&self, folder: &str) -> Result<Vec<String>, Error> {
        self.list(folder, "keys&separator=/").await
    }

    async fn list(&self, start: &str, parameters: &str) -> Result<Vec<String>, Error> {
        let request = self.read_request(Method::GET, &format!("kv/{start}?{parameters}"));
        let reply = self.send(request, &format!("listing {start}")).await?;
        self.check_staleness(&reply)?;
        reply.number("X-Consul-Index")?;
        if reply.is(StatusCode::NOT_FOUND) { Ok(Vec::new()) } else { reply.json().await }
    }

    /// The names of all datacenters that the local one knows, its own too.
    pub async fn datacenters(&self) -> Result<BTreeSet<String>, Error> {
        let (local, mut all) = self.local_and_other_datacenters().await?;
        all.insert(local);
        Ok(all)
    }

    /// Consul sorts datacenters by distance, so its own comes first. Unlike `agent/self`, this needs no right.
    pub async fn local_and_other_datacenters(&self) -> Result<(String, BTreeSet<String>), Error> {
        let request = self.request(Method::GET, "catalog/datacenters");
        let names: Vec<String> = self.send(request, "listing the datacenters").await?.json().await?;
        let mut names = names.into_iter();
        let local = names.next().ok_or_else(|| self.not_consul("it lists no datacenter"))?;
        Ok((local, names.collect()))
    }
}

/// In a folder, a name that no text escapes to.
fn probed_key(place: &str) -> String {
    if place.ends_with('/') { format!("{place}=probe") } else { place.to_owned() }
}
