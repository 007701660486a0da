//! The Consul ACL rules that each kind of token needs, as HCL.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    Column, FunctionName, HostId, Lasting, LastingFolder, OWN_NODE_START, Prefix, SHARED_NODE, index,
    own_node,
};

/// What the agent of one host publishes and asks.
#[derive(Clone, Debug)]
pub struct Host<'a> {
    pub id: &'a HostId,
    /// A node on which it may have sessions, beside the one that is named after its id.
    pub node: Option<&'a str>,
    pub functions: BTreeSet<FunctionName>,
    /// Its [`Column::Index`] keys.
    pub index: BTreeSet<Column>,
    /// Whether it may write hints. Without that it is still remembered, and slower to find by grain.
    pub hints: bool,
    /// The service whose checks say whether it is ready.
    pub service: Option<&'a str>,
}

/// `list` is `read` and more: with `enable_key_list_policy`, Consul asks for it.
pub fn reader(prefix: &Prefix) -> String {
    rule("key_prefix", &prefix.root(), "list")
}

/// For a token that all agents share. It may read the services, since any host may ask whether one is ready.
pub fn fleet(prefix: &Prefix) -> String {
    rule("key_prefix", &prefix.root(), "write")
        + &rule("key_prefix", &prefix.lasting_folder(LastingFolder::Evicted), "list")
        + &rule("node", SHARED_NODE, "write")
        + &rule("session_prefix", "", "write")
        + &rule("service_prefix", "", "read")
}

/// A keeper writes no live key. It ends the session of a host that it evicts, and removes the nodes of
/// hosts that are gone.
pub fn keeper(prefix: &Prefix) -> String {
    let lasting =
        LastingFolder::ALL.map(|folder| rule("key_prefix", &prefix.lasting_folder(folder), "write"));
    reader(prefix)
        + &lasting.concat()
        + &rule("session_prefix", "", "write")
        + &rule("node_prefix", OWN_NODE_START, "write")
}

/// Consul's rules have no wildcard in the middle of a key, so each live key is named.
pub fn host(prefix: &Prefix, host: &Host) -> String {
    let mut columns =
        BTreeSet::from([Column::Hosts, Column::Grains, Column::Unindexed, Column::Settled, Column::Returned]);
    columns.extend(host.index.iter().cloned());
    for name in &host.functions {
        columns.extend([Column::Data(name.clone()), Column::Restricted(name.clone())]);
    }
    let mut rules = node(&own_node(host.id));
    rules.extend(host.node.map(|node| rule("session", node, "write")));
    for column in &columns {
        rules += &live_key(prefix, column, host.id);
    }
    rules += &copies(prefix, host.id);
    for fact in host.index.iter().filter_map(index::hint).filter(|_| host.hints) {
        rules += &rule("key", &prefix.lasting_key(&Lasting::Hint(fact.to_owned()), host.id), "write");
    }
    if let Some(service) = host.service {
        rules += &rule("service", service, "read");
    }
    rules
}

/// The part of a host's rules that lets it keep copies, and see that it is evicted and has to delete them.
pub fn copies(prefix: &Prefix, id: &HostId) -> String {
    rule("key", &prefix.lasting_key(&Lasting::Manifest, id), "write")
        + &rule("key_prefix", &prefix.copies_folder(id), "write")
        + &rule("key", &prefix.lasting_key(&Lasting::Unhinted, id), "write")
        + &rule("key", &prefix.lasting_key(&Lasting::Eviction, id), "read")
}

/// The rules to register a node, and to have sessions on it.
pub fn node(name: &str) -> String {
    rule("node", name, "write") + &rule("session", name, "write")
}

/// The rule for one live key.
pub fn live_key(prefix: &Prefix, column: &Column, id: &HostId) -> String {
    rule("key", &prefix.key(column, id), "write")
}

fn rule(resource: &str, name: &str, policy: &str) -> String {
    format!("{resource} {} {{ policy = \"{policy}\" }}\n", Value::from(name))
}
