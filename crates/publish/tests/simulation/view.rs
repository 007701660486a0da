//! The simulated Consul as the real reader and the real keeper ask it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use consul_mine_client::{Entry, Error, MAX_TXN_OPS, Op, Read};
use consul_mine_publish::{Store, Stored};
use consul_mine_read::Source;

use crate::consul::Consul;
use crate::host::LARGE;
use crate::world::Keys;

pub enum View<'a> {
    /// Each request takes time, and can fail.
    Live(&'a Consul),
    /// One moment, at which every request is answered at once.
    Frozen(&'a Keys),
}

/// A large value is a number and padding, which would only take long to encode and parse.
pub fn without_padding(value: &[u8]) -> &[u8] {
    if value.len() >= LARGE / 2 { &value[..20] } else { value }
}

fn find(keys: &Keys, reads: &[Read]) -> Vec<(String, Stored)> {
    let mut found = Vec::new();
    for read in reads {
        match read {
            Read::Key(key) => found.extend(keys.get_key_value(key)),
            Read::Tree(start) => {
                found.extend(keys.range(start.clone()..).take_while(|(key, _)| key.starts_with(start)))
            }
        }
    }
    found.into_iter().map(|(key, stored)| (key.clone(), stored.clone())).collect()
}

impl View<'_> {
    async fn find(&self, reads: Vec<Read>) -> Result<Vec<(String, Stored)>, Error> {
        match self {
            Self::Live(consul) => consul.call(false, move |world| Ok(find(&world.data.keys, &reads))).await,
            Self::Frozen(keys) => Ok(find(keys, &reads)),
        }
    }
}

impl Source for View<'_> {
    async fn snapshot(&self, reads: &[Read], mut found: impl FnMut(Entry)) -> Result<(), Error> {
        assert!(reads.len() <= MAX_TXN_OPS);
        for (key, stored) in self.find(reads.to_vec()).await? {
            found(Entry {
                key: key.into(),
                session: stored.session.as_ref().map(|session| session.0.as_str()),
                flags: stored.flags,
                modify_index: stored.index,
                encoded: Some(STANDARD.encode(without_padding(&stored.value)).as_bytes()),
            });
        }
        Ok(())
    }

    async fn index(&self, _: &str) -> Result<u64, Error> {
        match self {
            Self::Live(consul) => consul.call(false, |world| Ok(world.index)).await,
            Self::Frozen(_) => Ok(u64::MAX),
        }
    }

    async fn check_readable(&self, _: &[String]) -> Result<(), Error> {
        Ok(())
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        Ok(self.find(vec![Read::Tree(start.into())]).await?.into_iter().map(|(key, _)| key).collect())
    }

    async fn children(&self, _: &str) -> Result<Vec<String>, Error> {
        unimplemented!("only a query of many functions lists them")
    }
}

impl consul_mine_keeper::Store for Consul {
    async fn snapshot(&self, reads: &[Read], found: impl FnMut(Entry)) -> Result<(), Error> {
        View::Live(self).snapshot(reads, found).await
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        View::Live(self).keys(start).await
    }

    async fn probe(&self, folder: &str) -> Result<u64, Error> {
        View::Live(self).index(folder).await
    }

    async fn folder_index(&self, folder: &str) -> Result<u64, Error> {
        View::Live(self).index(folder).await
    }

    async fn transact(&self, ops: &[Op<'_>]) -> Result<(), Error> {
        Store::transact(self, ops).await.map(drop)
    }
}
