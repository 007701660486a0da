//! Sessions that delete their keys when they end, and the catalog nodes that they belong to.

use std::fmt;
use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Client, Error};

/// A renewal that hangs, as on a frozen leader, has to leave time for more tries.
const RENEW_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SessionId(pub String);

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionSpec {
    pub name: String,
    pub ttl_ms: u64,
    /// The catalog node that owns the session. By default, that of the Consul agent we talk to.
    pub node: Option<String>,
}

/// What Consul says of a session.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SessionInfo {
    pub name: String,
    pub node: String,
}

impl SessionSpec {
    pub fn ttl(&self) -> Duration {
        Duration::from_millis(self.ttl_ms)
    }
}

impl Client {
    /// Only its TTL ends the session. With Consul's default `serfHealth` check, a few seconds of gossip
    /// trouble would; with its default lock delay, the keys would stay barred for 15 s afterwards.
    pub async fn create_session(&self, spec: &SessionSpec) -> Result<SessionId, Error> {
        #[derive(Deserialize)]
        struct Created {
            #[serde(rename = "ID")]
            id: SessionId,
        }
        let mut body = json!({
            "Name": spec.name,
            "TTL": format!("{}s", spec.ttl().as_secs_f64()),
            "Behavior": "delete",
            "LockDelay": "0s",
            "Checks": [],
            "NodeChecks": [],
        });
        if let Some(node) = &spec.node {
            body["Node"] = node.as_str().into();
        }
        // The body has to go with a length: Consul ignores a chunked one, and the session never expires.
        let request = self.request(Method::PUT, "session/create").body(body.to_string());
        Ok(self.send(request, "creating a session").await?.json::<Created>().await?.id)
    }

    /// False when the server does not know the session. One that has just restarted says so of a live
    /// session too, so ask [`Self::session`] before giving it up.
    pub async fn renew_session(&self, id: &SessionId) -> Result<bool, Error> {
        let request = self.request(Method::PUT, &format!("session/renew/{id}")).timeout(RENEW_DEADLINE);
        let reply = self.send(request, "renewing the session").await?;
        if reply.is(StatusCode::NOT_FOUND) {
            return Ok(false);
        }
        Ok(!reply.json::<Vec<IgnoredAny>>().await?.is_empty())
    }

    /// By a consistent read. A session that the token may not read looks missing.
    pub async fn session(&self, id: &SessionId) -> Result<Option<SessionInfo>, Error> {
        let request =
            self.request(Method::GET, &format!("session/info/{id}?consistent")).timeout(RENEW_DEADLINE);
        let found: Option<Vec<SessionInfo>> = self.send(request, "reading the session").await?.json().await?;
        Ok(found.and_then(|sessions| sessions.into_iter().next()))
    }

    /// All sessions that the token may read.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>, Error> {
        let request = self.request(Method::GET, "session/list?consistent");
        let found: Option<_> = self.send_for_part(request, "listing the sessions").await?.json().await?;
        Ok(found.unwrap_or_default())
    }

    /// Ends the session, and with it its keys. One that is gone already is no error.
    pub async fn destroy_session(&self, id: &SessionId) -> Result<(), Error> {
        let request = self.request(Method::PUT, &format!("session/destroy/{id}"));
        match self.send(request, "ending the session").await {
            Ok(reply) => reply.json::<bool>().await.map(drop),
            // With ACLs on, older servers look the session up first, and fail.
            Err(Error::Unavailable { text, .. }) if text.contains("Unknown session") => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The names of the catalog's nodes that the token may read.
    pub async fn node_names(&self) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Node {
            #[serde(rename = "Node")]
            name: String,
        }
        let request = self.read_request(Method::GET, "catalog/nodes");
        let reply = self.send_for_part(request, "listing the nodes").await?;
        Ok(reply.json::<Vec<Node>>().await?.into_iter().map(|node| node.name).collect())
    }

    /// Makes a node that no Consul agent owns, so that no agent's leave ends its sessions. A node that exists is
    /// left as it is.
    pub async fn register_node(&self, name: &str) -> Result<(), Error> {
        // Consul demands an address. Nothing connects to it.
        let node = json!({"Node": name, "Address": "127.0.0.1", "SkipNodeUpdate": true});
        let request = self.request(Method::PUT, "catalog/register").body(node.to_string());
        self.send(request, &format!("registering the node {name}")).await?.json::<bool>().await.map(drop)
    }

    /// Removes a node, which ends all its sessions. One that is gone already is no error.
    pub async fn deregister_node(&self, name: &str) -> Result<(), Error> {
        let request = self.request(Method::PUT, "catalog/deregister").body(json!({"Node": name}).to_string());
        self.send(request, &format!("removing the node {name}")).await?.json::<bool>().await.map(drop)
    }
}
