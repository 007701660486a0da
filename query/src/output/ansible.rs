//! `--out ansible`: an inventory file, with a group for each value of the chosen grains.

use serde_json::{Value, json};

use super::address::{address, identifier};
use super::value::{grains, members, plain};
use crate::answer::Answer;

pub fn inventory(answer: &Answer) -> Value {
    let mut all = json!({"hosts": {}, "children": {}});
    for (id, host) in &answer.hosts {
        all["hosts"][id.as_str()] = json!({"ansible_host": address(id, host)});
        for (name, value) in grains(host) {
            for member in members(&value) {
                all["children"][identifier(&format!("{name}_{}", plain(member)))]["hosts"][id.as_str()] =
                    json!({});
            }
        }
    }
    json!({"all": all})
}
