//! The reads that a query makes. The property tests answer them from memory.

use consul_mine_client::{Client, Entry, Error, Read};

/// Each call means what the one of the same name on [`Client`] means.
pub trait Source {
    async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error>;
    /// Every later read reflects all writes up to the index that this returns.
    async fn probe(&self, folder: &str) -> Result<u64, Error>;
    async fn keys(&self, start: &str) -> Result<Vec<String>, Error>;
}

impl Source for Client {
    async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        self.snapshot(reads, found).await
    }

    async fn probe(&self, folder: &str) -> Result<u64, Error> {
        // The next stale read may go to a server that is further behind.
        self.probe(folder).await.map(|index| if self.allows_stale() { 0 } else { index })
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        self.keys(start).await
    }
}
