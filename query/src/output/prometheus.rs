//! `--out prometheus`: a `file_sd` list, with the host's id and the chosen grains as labels.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::address::address;
use super::names::{Letters, names};
use super::value::{grains, members, plain};
use crate::answer::Answer;

pub fn targets(answer: &Answer, port: u16) -> Vec<Value> {
    let names = names(answer.grain_paths.iter().map(String::as_str), Letters::Ascii);
    let groups = answer.hosts.iter().filter_map(|(id, host)| {
        let address = address(id, host)?;
        let target =
            if address.contains(':') { format!("[{address}]:{port}") } else { format!("{address}:{port}") };
        let label = |(name, value): (String, Value)| {
            Some((
                names.get(name.as_str())?.clone(),
                members(&value).iter().map(plain).collect::<Vec<_>>().join(","),
            ))
        };
        let labels: BTreeMap<_, _> = grains(host)
            .into_iter()
            .filter_map(label)
            .chain([("minion_id".into(), id.to_string())])
            .collect();
        Some(json!({"targets": [target], "labels": labels}))
    });
    groups.collect()
}
