//! The policies and tokens that `grant` has made, as Consul lists them.

use std::collections::BTreeMap;
use std::fmt::Write;

use consul_mine_client::{Client, Error, Policy, TokenInfo};
use consul_mine_layout::{HostId, Prefix};
use futures_util::future::try_join;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

const MARK: &str = "consul-mine host ";

/// What one host has been granted.
pub struct Holding {
    pub node: String,
    /// Without its rules.
    pub policy: Policy,
    /// The newest last.
    pub tokens: Vec<TokenInfo>,
}

/// Stands in a policy's description.
#[derive(Serialize, Deserialize)]
struct Owner {
    id: HostId,
    node: String,
}

pub async fn list(client: &Client, prefix: &Prefix) -> Result<BTreeMap<HostId, Holding>, Error> {
    let (policies, mut tokens) = try_join(client.policies(), client.tokens()).await?;
    tokens.sort_by_key(|token| token.create_index);
    let mut by_policy = BTreeMap::<&str, Vec<&TokenInfo>>::new();
    for token in &tokens {
        for policy in token.policy_ids() {
            by_policy.entry(policy).or_default().push(token);
        }
    }
    let mut holdings = BTreeMap::new();
    for policy in policies {
        let owner = policy.description.strip_prefix(MARK).and_then(|json| serde_json::from_str(json).ok());
        let Some(Owner { id, node }) = owner else { continue };
        if policy.name != policy_name(prefix, &id) {
            continue;
        }
        // An operator may have linked a token of their own to the policy. It is never handed out or deleted.
        let linked = by_policy.remove(policy.id.as_str()).unwrap_or_default();
        let tokens = linked.into_iter().filter(|token| token.description == policy.name).cloned().collect();
        holdings.insert(id, Holding { node, policy, tokens });
    }
    Ok(holdings)
}

pub fn policy_description(id: &HostId, node: &str) -> String {
    let owner = Owner { id: id.clone(), node: node.to_owned() };
    MARK.to_owned() + &serde_json::to_string(&owner).expect("an owner is two texts")
}

/// Consul allows few characters in a name, so the id is there for people, and the digest tells hosts apart.
pub fn policy_name(prefix: &Prefix, id: &HostId) -> String {
    let readable = id.as_str().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(64);
    let mut name = format!("consul-mine-{}-", readable.collect::<String>());
    for byte in &digest(&SHA256, format!("{prefix} {id}").as_bytes()).as_ref()[..12] {
        let _ = write!(name, "{byte:02x}");
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_that_read_alike_have_different_policies() {
        let name = |prefix: &str, id: &str| policy_name(&prefix.parse().unwrap(), &id.parse().unwrap());
        assert!(name("mine", "web1.example").starts_with("consul-mine-web1-example-"));
        assert_ne!(name("mine", "a.b"), name("mine", "a-b"));
        assert_ne!(name("mine", "a"), name("team/mine", "a"));
        assert!(name("mine", &"ü".repeat(127)).len() <= 128);
    }
}
