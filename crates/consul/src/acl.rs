//! ACL policies and tokens.

use reqwest::{Method, StatusCode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::client::Reply;
use crate::{Client, Error};

const WHAT: &str = "managing policies and tokens";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Where its rules count, for reads and writes alike. Empty for everywhere.
    #[serde(default, deserialize_with = "null_as_empty")]
    pub datacenters: Vec<String>,
}

/// A token, less its secret.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TokenInfo {
    #[serde(rename = "AccessorID")]
    pub accessor: String,
    pub description: String,
    pub create_index: u64,
    #[serde(default, deserialize_with = "null_as_empty")]
    policies: Vec<PolicyLink>,
}

#[derive(Clone, Debug, Deserialize)]
struct PolicyLink {
    #[serde(rename = "ID")]
    id: String,
}

#[derive(Deserialize)]
pub struct NewToken {
    #[serde(flatten)]
    pub info: TokenInfo,
    #[serde(rename = "SecretID")]
    pub secret: String,
}

impl TokenInfo {
    pub fn policy_ids(&self) -> impl Iterator<Item = &str> {
        self.policies.iter().map(|link| link.id.as_str())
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

    /// See [`Self::delete_token`].
    pub async fn delete_policy(&self, id: &str) -> Result<(), Error> {
        self.delete_acl(&format!("policy/{id}")).await
    }

    pub async fn tokens(&self) -> Result<Vec<TokenInfo>, Error> {
        self.get_acl("tokens").await
    }

    pub async fn token_secret(&self, accessor: &str) -> Result<String, Error> {
        let NewToken { secret, .. } = self.get_acl(&format!("token/{accessor}")).await?;
        // What a token with only `acl = "read"` is shown.
        if secret == "<hidden>" {
            return Err(Error::Denied { what: WHAT.into(), text: "it may not see secrets".into() });
        }
        Ok(secret)
    }

    pub async fn create_token(&self, description: &str, policy_ids: &[&str]) -> Result<NewToken, Error> {
        let policies: Vec<_> = policy_ids.iter().map(|id| json!({"ID": id})).collect();
        self.put_acl("token", json!({"Description": description, "Policies": policies})).await
    }

    /// Gives a token one more policy. Its secret stays, and so does whatever else it has.
    pub async fn link_policy(&self, accessor: &str, policy_id: &str) -> Result<(), Error> {
        let path = format!("token/{accessor}");
        let mut token: serde_json::Map<String, Value> = self.get_acl(&path).await?;
        let mut policies = token.get("Policies").and_then(Value::as_array).cloned().unwrap_or_default();
        policies.push(json!({"ID": policy_id}));
        token.insert("Policies".into(), policies.into());
        self.put_acl::<IgnoredAny>(&path, token.into()).await.map(drop)
    }

    /// One that is gone already is no error. From 1.15, Consul gives the same reply when it does not know the
    /// caller's token, so only a listing proves that a token is gone.
    pub async fn delete_token(&self, accessor: &str) -> Result<(), Error> {
        self.delete_acl(&format!("token/{accessor}")).await
    }

    async fn get_acl<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        found(self.send(self.read_request(Method::GET, &format!("acl/{path}")), WHAT).await?).await
    }

    async fn put_acl<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T, Error> {
        let request = self.request(Method::PUT, &format!("acl/{path}")).body(body.to_string());
        found(self.send(request, WHAT).await?).await
    }

    async fn delete_acl(&self, path: &str) -> Result<(), Error> {
        let reply = self.send(self.request(Method::DELETE, &format!("acl/{path}")), WHAT).await?;
        if reply.is(StatusCode::NOT_FOUND) {
            return Ok(());
        }
        reply.json::<IgnoredAny>().await.map(drop)
    }
}

/// For a missing token or policy, Consul 1.15 gives a 404 where older ones give a 403 with the same words.
async fn found<T: DeserializeOwned>(reply: Reply<'_>) -> Result<T, Error> {
    if reply.is(StatusCode::NOT_FOUND) {
        return Err(Error::Denied { what: WHAT.into(), text: reply.error_text().await });
    }
    reply.json().await
}

fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}
