//! Blocking queries.
//!
//! Each returns once its index is above `index`, or after about `wait`. Index 0 returns at once. Where there is
//! no key, nor the trace of a deleted one, the index is that of all of KV, and any write nearby ends the wait.

use std::time::Duration;

use reqwest::{Method, StatusCode};

use crate::client::Reply;
use crate::{Client, Error};

#[derive(Debug)]
pub struct Listing {
    pub index: u64,
    pub names: Vec<String>,
}

impl Client {
    /// Waits for a change of one key, and returns its index.
    pub async fn wait_for_key(&self, key: &str, index: u64, wait: Duration) -> Result<u64, Error> {
        let reply = self.block(key, "raw", index, wait).await?;
        let index = reply.number("X-Consul-Index")?;
        // Reading the body frees the connection for the next request.
        reply.response.bytes().await.map_err(|error| self.unreachable(&error))?;
        Ok(index)
    }

    /// Waits for a change of any key that starts with `start`. Keys that are the same up to the first `separator`
    /// after that are listed as one name.
    pub async fn wait_for_tree(
        &self,
        start: &str,
        separator: char,
        index: u64,
        wait: Duration,
    ) -> Result<Listing, Error> {
        // A URL loses a last segment that is one dot.
        let start = start.trim_end_matches('.');
        let reply = self.block(start, &format!("keys&separator={separator}"), index, wait).await?;
        let index = reply.number("X-Consul-Index")?;
        let names = if reply.is(StatusCode::NOT_FOUND) { Vec::new() } else { reply.json().await? };
        Ok(Listing { index, names })
    }

    async fn block(&self, key: &str, form: &str, index: u64, wait: Duration) -> Result<Reply<'_>, Error> {
        let path = format!("kv/{key}?{form}&index={index}&wait={}ms", wait.as_millis());
        // Consul adds up to a sixteenth to the wait.
        let request = self.read_request(Method::GET, &path).timeout(wait + wait / 16 + self.deadline());
        self.send_with(None, request, &format!("watching {key}")).await
    }
}
