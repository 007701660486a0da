//! The calls that the publisher makes to Consul. The fault simulation has its own answers to them.

use consul_mine_client::{Client, Entry, Error, Op, Read, SessionId, SessionSpec};

use crate::Bytes;

/// A key as it stands in Consul.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub value: Bytes,
    pub flags: u64,
    pub session: Option<SessionId>,
    pub index: u64,
}

/// Each call means what the one of the same name on [`Client`] means.
pub trait Store {
    fn create_session(&self, spec: &SessionSpec) -> impl Future<Output = Result<SessionId, Error>>;
    fn renew_session(&self, id: &SessionId) -> impl Future<Output = Result<bool, Error>>;
    fn has_session(&self, id: &SessionId) -> impl Future<Output = Result<bool, Error>>;
    fn destroy_session(&self, id: &SessionId) -> impl Future<Output = Result<(), Error>>;
    fn snapshot(&self, keys: Vec<String>) -> impl Future<Output = Result<Vec<(String, Stored)>, Error>>;
    fn keys(&self, start: &str) -> impl Future<Output = Result<Vec<String>, Error>>;
    fn transact(&self, ops: &[Op]) -> impl Future<Output = Result<Vec<(String, u64)>, Error>>;
    fn acquire(
        &self,
        key: &str,
        value: &[u8],
        flags: u64,
        session: &SessionId,
    ) -> impl Future<Output = Result<bool, Error>>;
    fn replace(
        &self,
        key: &str,
        value: &[u8],
        flags: u64,
        index: Option<u64>,
    ) -> impl Future<Output = Result<bool, Error>>;
}

impl Store for Client {
    async fn create_session(&self, spec: &SessionSpec) -> Result<SessionId, Error> {
        self.create_session(spec).await
    }

    async fn renew_session(&self, id: &SessionId) -> Result<bool, Error> {
        self.renew_session(id).await
    }

    async fn has_session(&self, id: &SessionId) -> Result<bool, Error> {
        Ok(self.session(id).await?.is_some())
    }

    async fn destroy_session(&self, id: &SessionId) -> Result<(), Error> {
        self.destroy_session(id).await
    }

    async fn snapshot(&self, keys: Vec<String>) -> Result<Vec<(String, Stored)>, Error> {
        let reads: Vec<_> = keys.into_iter().map(Read::Key).collect();
        let mut found = Vec::new();
        self.snapshot(&reads, |entry| found.push(decode(entry))).await?;
        found.into_iter().collect()
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        self.keys(start).await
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
