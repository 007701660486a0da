//! Ansible's two kinds of inventory, with a group for each value of the chosen grains.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::address::address;
use super::names::{Letters, names};
use super::value::{grains, members, plain};
use crate::answer::Answer;

/// `--out ansible`
pub fn inventory(answer: &Answer) -> Value {
    let children = groups(answer).into_iter().map(|(name, ids)| {
        let hosts: Value = ids.into_iter().map(|id| (id, json!({}))).collect();
        (name, json!({"hosts": hosts}))
    });
    json!({"all": {"hosts": variables(answer), "children": children.collect::<Value>()}})
}

/// `--out ansible-script`. With `_meta`, Ansible does not run the script again for each host.
pub fn script_output(answer: &Answer) -> Value {
    let ids: Vec<_> = answer.hosts.iter().map(|(id, _)| id).collect();
    let mut output = json!({"_meta": {"hostvars": variables(answer)}, "all": {"hosts": ids}});
    for (name, ids) in groups(answer) {
        output[name] = json!({"hosts": ids});
    }
    output
}

fn variables(answer: &Answer) -> Value {
    answer.hosts.iter().map(|(id, host)| (id.as_str(), json!({"ansible_host": address(id, host)}))).collect()
}

fn groups(answer: &Answer) -> BTreeMap<String, BTreeSet<&str>> {
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for (id, host) in &answer.hosts {
        for (name, value) in grains(host) {
            for member in members(&value) {
                groups.entry(format!("{name}_{}", plain(member))).or_default().insert(id.as_str());
            }
        }
    }
    let names = names(groups.keys().map(String::as_str), Letters::Any);
    groups.iter().map(|(text, ids)| (names[text.as_str()].clone(), ids.clone())).collect()
}
