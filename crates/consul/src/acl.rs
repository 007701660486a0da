//! ACL policies and tokens, and the catalog's nodes, which their rules name.

use reqwest::{Method, StatusCode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Client, Error};

const WHAT: &str = "managing policies and tokens";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Policy {
    /// Empty until Consul has the policy.
    #[serde(rename = "ID", skip_serializing_if = "String::is_empty")]
    pub id: String,
    pub name: String,
    pub description: String,
    /// A listing leaves them out.
    #[serde(default)]
    pub rules: String,
}

/// A token, less its secret.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TokenInfo {
    #[serde(rename = "AccessorID")]
    pub accessor: String,
    pub description: String,
    pub create_index: u64,
    policies: Option<Vec<PolicyLink>>,
}

#[derive(Clone, Debug, Deserialize)]
struct PolicyLink {
    #[serde(rename = "ID")]
    id: String,
}

#[derive(Deserialize)]
struct TokenSecret {
    #[serde(rename = "SecretID")]
    secret: String,
}

impl TokenInfo {
    pub fn policy_ids(&self) -> impl Iterator<Item = &str> {
        self.policies.iter().flatten().map(|link| link.id.as_str())
    }
}

impl Client {
    pub async fn policies(&self) -> Result<Vec<Policy>, Error> {
        self.get_acl("policies").await
    }

    pub async fn policy(&self, id: &str) -> Result<Policy, Error> {
        self.get_acl(&format!("policy/{id}")).await
    }

    /// Creates the policy, or updates it if it has an id. Returns its id.
    pub async fn save_policy(&self, policy: &Policy) -> Result<String, Error> {
        let path = if policy.id.is_empty() { "policy".into() } else { format!("policy/{}", policy.id) };
        Ok(self.put_acl::<Policy>(&path, json!(policy)).await?.id)
    }

    pub async fn delete_policy(&self, id: &str) -> Result<(), Error> {
        self.delete_acl(&format!("policy/{id}")).await
    }

    pub async fn tokens(&self) -> Result<Vec<TokenInfo>, Error> {
        self.get_acl("tokens").await
    }

    pub async fn token_secret(&self, accessor: &str) -> Result<String, Error> {
        let TokenSecret { secret } = self.get_acl(&format!("token/{accessor}")).await?;
        // What a token with only `acl = "read"` is shown.
        if secret == "<hidden>" {
            return Err(Error::Denied { what: WHAT.into(), text: "it may not see secrets".into() });
        }
        Ok(secret)
    }

    /// Returns the new token's secret.
    pub async fn create_token(&self, description: &str, policy_id: &str) -> Result<String, Error> {
        let token = json!({"Description": description, "Policies": [{"ID": policy_id}]});
        Ok(self.put_acl::<TokenSecret>("token", token).await?.secret)
    }

    pub async fn delete_token(&self, accessor: &str) -> Result<(), Error> {
        self.delete_acl(&format!("token/{accessor}")).await
    }

    /// The names of the catalog's nodes that the token may read.
    pub async fn node_names(&self) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Node {
            #[serde(rename = "Node")]
            name: String,
        }
        let reply = self.send(self.read_request(Method::GET, "catalog/nodes"), "listing the nodes").await?;
        Ok(reply.json::<Vec<Node>>().await?.into_iter().map(|node| node.name).collect())
    }

    async fn get_acl<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.send(self.read_request(Method::GET, &format!("acl/{path}")), WHAT).await?.json().await
    }

    async fn put_acl<T: DeserializeOwned>(&self, path: &str, body: serde_json::Value) -> Result<T, Error> {
        let request = self.request(Method::PUT, &format!("acl/{path}")).body(body.to_string());
        self.send(request, WHAT).await?.json().await
    }

    /// One that is gone already is no error.
    async fn delete_acl(&self, path: &str) -> Result<(), Error> {
        let reply = self.send(self.request(Method::DELETE, &format!("acl/{path}")), WHAT).await?;
        if reply.is(StatusCode::NOT_FOUND) {
            return Ok(());
        }
        reply.json::<IgnoredAny>().await.map(drop)
    }
}
