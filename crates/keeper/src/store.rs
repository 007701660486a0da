//! The calls that a keeper makes to Consul. The tests and the simulation have their own answers to them.

use std::time::Duration;

use consul_mine_client::{Client, Entry, Error, Op, Read};

/// Each call means what the one of the same name on [`Client`] means. Every read has to be consistent.
pub trait Store {
    fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> impl Future<Output = Result<(), Error>>;
    fn keys(&self, start: &str) -> impl Future<Output = Result<Vec<String>, Error>>;
    fn probe(&self, folder: &str) -> impl Future<Output = Result<u64, Error>>;
    /// A number that changes whenever a key in `folder` does.
    fn folder_index(&self, folder: &str) -> impl Future<Output = Result<u64, Error>>;
    fn transact(&self, ops: &[Op]) -> impl Future<Output = Result<(), Error>>;
}

impl Store for Client {
    async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        self.complete_snapshot(reads, found).await
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        self.keys(start).await
    }

    async fn probe(&self, folder: &str) -> Result<u64, Error> {
        self.probe(folder).await
    }

    async fn folder_index(&self, folder: &str) -> Result<u64, Error> {
        // Asked without its slash, the folder is listed as one name however much it holds.
        Ok(self.wait_for_tree(folder.trim_end_matches('/'), '/', 0, Duration::ZERO).await?.index)
    }

    async fn transact(&self, ops: &[Op<'_>]) -> Result<(), Error> {
        self.transact(ops).await.map(drop)
    }
}
