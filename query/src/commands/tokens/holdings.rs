//! The policies and tokens that `grant` has made, out of all that Consul lists. No I/O.
//!
//! A host's token has two policies: its own, which counts only in its datacenter, and the mine's reader policy,
//! which counts in all. A policy from version 0.2 counts in all datacenters, and is taken over.

use std::collections::BTreeMap;
use std::fmt::Write;

use consul_mine_client::{Policy, TokenInfo};
use consul_mine_layout::{HostId, Prefix};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

const HOST_MARK: &str = "consul-mine host ";

#[derive(Default)]
pub struct Holdings {
    by_name: BTreeMap<String, Holding>,
    /// The names of each host's policies.
    hosts: BTreeMap<HostId, Vec<String>>,
}

/// A policy, and the tokens that `grant` made for it.
pub struct Holding {
    /// Without its rules.
    pub policy: Policy,
    /// The current one last.
    pub tokens: Vec<Token>,
    /// See [`Owner::node`].
    pub client_node: Option<String>,
}

pub struct Token {
    pub info: TokenInfo,
    /// Rises with each rotation. Runs that race make several of one generation, and the first made counts. So all
    /// of them hand out the same token, with no lock.
    pub generation: u64,
}

/// Stands in the description of a host's policy.
#[derive(Serialize, Deserialize)]
struct Owner {
    id: HostId,
    /// The node of the host's Consul client, if the policy has ever had it. A running agent may have its session there.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
}

impl Holdings {
    pub fn new(prefix: &Prefix, policies: Vec<Policy>, tokens: &[TokenInfo]) -> Self {
        let mut linked = BTreeMap::<&str, Vec<&TokenInfo>>::new();
        for token in tokens {
            token.policy_ids().for_each(|policy| linked.entry(policy).or_default().push(token));
        }
        let mut holdings = Self::default();
        for policy in policies {
            // An operator may have linked a token of their own to the policy. It is never handed out or deleted.
            let linked = linked.remove(policy.id.as_str()).into_iter().flatten();
            let mut tokens: Vec<_> = linked.filter_map(|info| Token::of(info, &policy.name)).collect();
            tokens.sort_by_key(Token::rank);
            let client_node = Owner::of(&policy, prefix).and_then(|Owner { id, node }| {
                holdings.hosts.entry(id).or_default().push(policy.name.clone());
                node
            });
            holdings.by_name.insert(policy.name.clone(), Holding { policy, tokens, client_node });
        }
        holdings
    }

    pub fn named(&self, name: &str) -> Option<&Holding> {
        self.by_name.get(name)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &HostId> {
        self.hosts.keys()
    }

    /// In all datacenters.
    pub fn of(&self, id: &HostId) -> impl Iterator<Item = &Holding> {
        self.hosts.get(id).into_iter().flatten().map(|name| &self.by_name[name])
    }
}

impl Holding {
    /// `None` if it counts in several.
    pub fn datacenter(&self) -> Option<&str> {
        match self.policy.datacenters.as_slice() {
            [only] => Some(only),
            _ => None,
        }
    }

    pub fn counts_in(&self, datacenter: &str) -> bool {
        self.policy.datacenters.is_empty() || self.policy.datacenters.iter().any(|own| own == datacenter)
    }

    pub fn tokens_without(&self, policy_id: &str) -> impl Iterator<Item = &Token> {
        self.tokens.iter().filter(move |token| token.info.policy_ids().all(|own| own != policy_id))
    }
}

impl Token {
    fn of(info: &TokenInfo, policy_name: &str) -> Option<Self> {
        let generation = match info.description.strip_prefix(policy_name)? {
            "" => 0,
            rest => rest.strip_prefix(" #")?.parse().ok()?,
        };
        Some(Self { info: info.clone(), generation })
    }

    pub fn description(policy_name: &str, generation: u64) -> String {
        format!("{policy_name} #{generation}")
    }

    /// Of tokens with no number, the last made counts.
    fn rank(&self) -> (u64, u64) {
        let made = self.info.create_index;
        (self.generation, if self.generation == 0 { made } else { u64::MAX - made })
    }
}

impl Owner {
    /// `None` unless it is a host's policy, and of this mine.
    fn of(policy: &Policy, prefix: &Prefix) -> Option<Self> {
        let owner: Self = serde_json::from_str(policy.description.strip_prefix(HOST_MARK)?).ok()?;
        let id = &owner.id;
        let is_ours = policy.name == name(id.as_str(), &format!("{prefix} {id}"))
            || policy
                .datacenters
                .iter()
                .any(|datacenter| policy.name == host_policy_name(prefix, id, datacenter));
        is_ours.then_some(owner)
    }
}

pub fn host_policy_description(id: &HostId, client_node: Option<&str>) -> String {
    let owner = Owner { id: id.clone(), node: client_node.map(Into::into) };
    HOST_MARK.to_owned() + &serde_json::to_string(&owner).expect("an owner is two texts")
}

pub fn host_policy_name(prefix: &Prefix, id: &HostId, datacenter: &str) -> String {
    name(id.as_str(), &format!("{prefix}@{datacenter} {id}"))
}

pub fn reader_policy_name(prefix: &Prefix) -> String {
    name("reader", &format!("{prefix}:reader"))
}

pub fn master_policy_name(prefix: &Prefix, datacenter: &str) -> String {
    name("master", &format!("{prefix}:master {datacenter}"))
}

/// Consul allows few characters in a name, so `label` is there for people, and a digest tells policies apart.
fn name(label: &str, identity: &str) -> String {
    let label = label.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(64);
    let mut name = format!("consul-mine-{}-", label.collect::<String>());
    for byte in &digest(&SHA256, identity.as_bytes()).as_ref()[..12] {
        let _ = write!(name, "{byte:02x}");
    }
    name
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hosts_that_read_alike_have_different_policies() {
        let name = |prefix: &str, id: &str, datacenter| {
            host_policy_name(&prefix.parse().unwrap(), &id.parse().unwrap(), datacenter)
        };
        assert!(name("mine", "web1.example", "dc1").starts_with("consul-mine-web1-example-"));
        assert_ne!(name("mine", "a.b", "dc1"), name("mine", "a-b", "dc1"));
        assert_ne!(name("mine", "a", "dc1"), name("team/mine", "a", "dc1"));
        assert_ne!(name("mine", "a", "dc1"), name("mine", "a", "dc2"));
        assert!(name("mine", &"ü".repeat(127), "dc1").len() <= 128);
    }

    #[test]
    fn the_current_token_is_the_first_made_of_the_last_generation() {
        let current = |descriptions: &[&str]| {
            let tokens = descriptions.iter().enumerate().map(|(made, description)| {
                json!({"AccessorID": "", "Description": description, "CreateIndex": made, "Policies": [{"ID": "1"}]})
            });
            let tokens: Vec<TokenInfo> = serde_json::from_value(tokens.collect()).unwrap();
            let policy = Policy { id: "1".into(), name: "p".into(), ..Policy::default() };
            let holdings = Holdings::new(&Prefix::default(), vec![policy], &tokens);
            holdings.named("p").unwrap().tokens.last().unwrap().info.create_index
        };
        assert_eq!(current(&["p", "p", "an operator's"]), 1);
        assert_eq!(current(&["p", "p #9", "p #10", "p #10", "p #9"]), 2);
    }
}
