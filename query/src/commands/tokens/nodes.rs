//! Which Consul node holds a host's session. No I/O.
//!
//! Whoever may write a node's sessions can end them. So the node never comes from the host itself, and no two
//! hosts get the same one.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_layout::HostId;

use super::needs::is_plain;

pub struct Nodes {
    /// By lower-case name, since Consul's node names have no case.
    catalog: BTreeMap<String, String>,
    mapping: BTreeMap<HostId, String>,
    users: BTreeMap<String, BTreeSet<HostId>>,
}

impl Nodes {
    /// `fleet` is every host that has a node or could get one.
    pub fn new(catalog: Vec<String>, mapping: BTreeMap<HostId, String>, fleet: &BTreeSet<HostId>) -> Self {
        let catalog = catalog.into_iter().map(|name| (name.to_lowercase(), name)).collect();
        let mut nodes = Self { catalog, mapping, users: BTreeMap::new() };
        for id in fleet {
            if let Ok(node) = nodes.find(id) {
                nodes.add_user(&node, id);
            }
        }
        nodes
    }

    /// Notes a host that already has the right to a node.
    pub fn add_user(&mut self, node: &str, id: &HostId) {
        self.users.entry(node.to_lowercase()).or_default().insert(id.clone());
    }

    /// The host's own node, or why it has none.
    pub fn of(&self, id: &HostId) -> Result<String, String> {
        let node = self.find(id)?;
        if !is_plain(&node) {
            return Err(format!("the name of its node, `{node}`, has more than letters, digits and `._-`"));
        }
        let mut users = self.users.get(&node.to_lowercase()).into_iter().flatten();
        match users.find(|user| *user != id) {
            Some(other) => Err(format!(
                "it shares the Consul node {node} with {other}, so each could end the other's session. Give \
                 each its own in consul_mine:nodes, or revoke {other} if it is gone"
            )),
            None => Ok(node),
        }
    }

    fn find(&self, id: &HostId) -> Result<String, String> {
        let in_catalog = |name: &str| self.catalog.get(&name.to_lowercase()).cloned();
        if let Some(node) = self.mapping.get(id) {
            return in_catalog(node).ok_or_else(|| {
                format!("consul_mine:nodes gives it the node {node}, which Consul's catalog lacks")
            });
        }
        let first_label = id.as_str().split('.').next().unwrap_or_default();
        in_catalog(id.as_str()).or_else(|| in_catalog(first_label)).ok_or_else(|| {
            "Consul's catalog has no node that is named as its id or the id's first label. Start its Consul \
             client, or name its node in consul_mine:nodes"
                .to_owned()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> HostId {
        text.parse().unwrap()
    }

    fn nodes(catalog: &[&str], mapping: &[(&str, &str)], fleet: &[&str]) -> Nodes {
        Nodes::new(
            catalog.iter().map(ToString::to_string).collect(),
            mapping.iter().map(|(host, node)| (id(host), node.to_string())).collect(),
            &fleet.iter().map(|host| id(host)).collect(),
        )
    }

    #[test]
    fn the_mapping_comes_first_then_the_id_then_its_first_label() {
        let nodes = nodes(&["a", "box", "b.x", "b", "C"], &[("a", "box")], &["a", "b.x", "c.x"]);
        assert_eq!(["a", "b.x", "c.x"].map(|host| nodes.of(&id(host)).unwrap()), ["box", "b.x", "C"]);
    }

    #[test]
    fn a_missing_node_is_refused_even_when_it_is_mapped() {
        let nodes = nodes(&["a"], &[("a", "box")], &["a", "b"]);
        assert!(nodes.of(&id("a")).unwrap_err().contains("box"));
        assert!(nodes.of(&id("b")).unwrap_err().contains("no node"));
    }

    #[test]
    fn a_shared_node_is_refused() {
        let mut nodes = nodes(&["web", "db"], &[], &["web.a", "web.b", "db"]);
        assert!(nodes.of(&id("web.a")).unwrap_err().contains("with web.b"));
        assert!(nodes.of(&id("web.b")).unwrap_err().contains("with web.a"));
        nodes.add_user("db", &id("db"));
        assert!(nodes.of(&id("db")).is_ok());
        nodes.add_user("DB", &id("db.old"));
        assert!(nodes.of(&id("db")).unwrap_err().contains("with db.old"));
    }
}
