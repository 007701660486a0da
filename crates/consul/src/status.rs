//! The state of the cluster.

use reqwest::Method;

use crate::{Client, Error};

impl Client {
    /// The Raft address of the leader, if there is one.
    pub async fn leader(&self) -> Result<Option<String>, Error> {
        let reply = self.send(self.request(Method::GET, "status/leader"), "asking for the leader").await?;
        Ok(Some(reply.json::<String>().await?).filter(|address| !address.is_empty()))
    }
}
