//! The reads that a query makes. The property tests answer them from memory.

use consul_mine_client::{Client, Entry, Error, Read};

/// Each call means what the one of the same name on [`Client`] means, unless it says otherwise.
#[allow(async_fn_in_trait, reason = "no caller needs its futures to be `Send`")]
pub trait Source {
    /// See [`Client::complete_snapshot`].
    async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error>;
    /// Every later read reflects all writes up to the index that this returns. The token has to be one that may
    /// read `folder`.
    async fn index(&self, folder: &str) -> Result<u64, Error>;
    async fn check_readable(&self, places: &[String]) -> Result<(), Error>;
    async fn keys(&self, start: &str) -> Result<Vec<String>, Error>;
    async fn children(&self, folder: &str) -> Result<Vec<String>, Error>;
}

impl Source for Client {
    async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        self.complete_snapshot(reads, found).await
    }

    async fn index(&self, folder: &str) -> Result<u64, Error> {
        // The next stale read may go to a server that is further behind.
        self.probe(folder).await.map(|index| if self.allows_stale() { 0 } else { index })
    }

    async fn check_readable(&self, places: &[String]) -> Result<(), Error> {
        self.check_readable(places).await
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        self.keys(start).await
    }

    async fn children(&self, folder: &str) -> Result<Vec<String>, Error> {
        self.children(folder).await
    }
}
