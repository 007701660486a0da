//! The Consul ACL rules that each kind of token needs, as HCL.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{Column, FunctionName, HostId, Lasting, LastingFolder, Prefix};

/// What the agent of one host publishes and asks.
#[derive(Clone, Debug)]
pub struct Host<'a> {
    pub id: &'a HostId,
    /// The Consul node that holds its session.
    pub node: &'a str,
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
        + &rule("session_prefix", "", "write")
        + &rule("service_prefix", "", "read")
}

/// A keeper writes no live key. It ends the session of a host that it evicts.
pub fn keeper(prefix: &Prefix) -> String {
    let lasting =
        LastingFolder::ALL.map(|folder| rule("key_prefix", &prefix.lasting_folder(folder), "write"));
    reader(prefix) + &lasting.concat() + &rule("session_prefix", "", "write")
}

/// Consul's rules have no wildcard in the middle of a key, so each live key is named.
pub fn host(prefix: &Prefix, host: &Host) -> String {
    let mut columns = BTreeSet::from([Column::Hosts, Column::Grains, Column::Unindexed]);
    columns.extend(host.index.iter().cloned());
    for name in &host.functions {
        columns.extend([Column::Data(name.clone()), Column::Restricted(name.clone())]);
    }
    let mut rules = rule("session", host.node, "write");
    for column in &columns {
        rules += &rule("key", &prefix.key(column, host.id), "write");
    }
    rules += &copies(prefix, host.id);
    for column in &host.index {
        if let Column::Index(fact) = column
            && host.hints
        {
            rules += &rule("key", &prefix.lasting_key(&Lasting::Hint(fact.clone()), host.id), "write");
        }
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

fn rule(resource: &str, name: &str, policy: &str) -> String {
    format!("{resource} {} {{ policy = \"{policy}\" }}\n", Value::from(name))
}
