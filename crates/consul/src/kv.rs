//! What publishing, reading and keeping ask of Consul. Tests answer it from memory.

use std::sync::Arc;
use std::time::Duration;

use crate::{Client, Entry, Error, Listing, Op, Read, SessionId, SessionInfo, SessionSpec};

/// A key as it stands in Consul, with its value decoded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub value: Arc<[u8]>,
    pub flags: u64,
    pub session: Option<SessionId>,
    pub index: u64,
}

/// Each call means what the one of the same name on [`Client`] means.
#[allow(async_fn_in_trait, reason = "no caller needs its futures to be `Send`")]
pub trait Kv {
    fn is_local(&self) -> bool;
    fn allows_stale(&self) -> bool;
    async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error>;
    async fn complete_snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error>;
    async fn check_readable(&self, places: &[String]) -> Result<(), Error>;
    async fn probe(&self, folder: &str) -> Result<u64, Error>;
    async fn keys(&self, prefix: &str) -> Result<Vec<String>, Error>;
    async fn children(&self, folder: &str) -> Result<Vec<String>, Error>;

    async fn wait_for_key(&self, key: &str, index: u64, wait: Duration) -> Result<u64, Error>;
    async fn wait_for_tree(
        &self,
        prefix: &str,
        separator: char,
        index: u64,
        wait: Duration,
    ) -> Result<Listing, Error>;

    async fn transact(&self, ops: &[Op<'_>]) -> Result<Vec<(String, u64)>, Error>;
    async fn acquire(&self, key: &str, value: &[u8], flags: u64, session: &SessionId) -> Result<bool, Error>;
    async fn replace(&self, key: &str, value: &[u8], flags: u64, index: Option<u64>) -> Result<bool, Error>;

    async fn create_session(&self, spec: &SessionSpec) -> Result<SessionId, Error>;
    async fn renew_session(&self, id: &SessionId) -> Result<bool, Error>;
    async fn session(&self, id: &SessionId) -> Result<Option<SessionInfo>, Error>;
    async fn destroy_session(&self, id: &SessionId) -> Result<(), Error>;
    async fn sessions(&self) -> Result<Vec<SessionInfo>, Error>;
    async fn node_names(&self) -> Result<Vec<String>, Error>;
    async fn register_node(&self, name: &str) -> Result<(), Error>;
    async fn deregister_node(&self, name: &str) -> Result<(), Error>;

    /// A [`Self::snapshot`], decoded.
    async fn stored(&self, reads: &[Read]) -> Result<Vec<(String, Stored)>, Error> {
        let mut found = Vec::new();
        self.snapshot(reads, |entry| found.push(decode(entry))).await?;
        found.into_iter().collect()
    }

    /// A number that changes whenever a key in `folder` does.
    async fn folder_index(&self, folder: &str) -> Result<u64, Error> {
        // Asked without its slash, the folder is listed as one name however much it holds.
        Ok(self.wait_for_tree(folder.trim_end_matches('/'), '/', 0, Duration::ZERO).await?.index)
    }
}

fn decode(entry: Entry) -> Result<(String, Stored), Error> {
    let stored = Stored {
        value: entry.decode()?.into(),
        flags: entry.flags,
        session: entry.session.map(|id| SessionId(id.to_owned())),
        index: entry.modify_index,
    };
    Ok((entry.key.into_owned(), stored))
}

impl Kv for Client {
    fn is_local(&self) -> bool {
        self.is_local()
    }

    fn allows_stale(&self) -> bool {
        self.allows_stale()
    }

    async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        self.snapshot(reads, found).await
    }

    async fn complete_snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        self.complete_snapshot(reads, found).await
    }

    async fn check_readable(&self, places: &[String]) -> Result<(), Error> {
        self.check_readable(places).await
    }

    async fn probe(&self, folder: &str) -> Result<u64, Error> {
        self.probe(folder).await
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, Error> {
        self.keys(prefix).await
    }

    async fn children(&self, folder: &str) -> Result<Vec<String>, Error> {
        self.children(folder).await
    }

    async fn wait_for_key(&self, key: &str, index: u64, wait: Duration) -> Result<u64, Error> {
        self.wait_for_key(key, index, wait).await
    }

    async fn wait_for_tree(
        &self,
        prefix: &str,
        separator: char,
        index: u64,
        wait: Duration,
    ) -> Result<Listing, Error> {
        self.wait_for_tree(prefix, separator, index, wait).await
    }

    async fn transact(&self, ops: &[Op<'_>]) -> Result<Vec<(String, u64)>, Error> {
        self.transact(ops).await
    }

    async fn acquire(&self, key: &str, value: &[u8], flags: u64, session: &SessionId) -> Result<bool, Error> {
        self.acquire(key, value, flags, session).await
    }

    async fn replace(&self, key: &str, value: &[u8], flags: u64, index: Option<u64>) -> Result<bool, Error> {
        self.replace(key, value, flags, index).await
    }

    async fn create_session(&self, spec: &SessionSpec) -> Result<SessionId, Error> {
        self.create_session(spec).await
    }

    async fn renew_session(&self, id: &SessionId) -> Result<bool, Error> {
        self.renew_session(id).await
    }

    async fn session(&self, id: &SessionId) -> Result<Option<SessionInfo>, Error> {
        self.session(id).await
    }

    async fn destroy_session(&self, id: &SessionId) -> Result<(), Error> {
        self.destroy_session(id).await
    }

    async fn sessions(&self) -> Result<Vec<SessionInfo>, Error> {
        self.sessions().await
    }

    async fn node_names(&self) -> Result<Vec<String>, Error> {
        self.node_names().await
    }

    async fn register_node(&self, name: &str) -> Result<(), Error> {
        self.register_node(name).await
    }

    async fn deregister_node(&self, name: &str) -> Result<(), Error> {
        self.deregister_node(name).await
    }
}
