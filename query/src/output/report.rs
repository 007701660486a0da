//! `--out report`: all that a program such as the Salt extension needs, in one shape.

use std::collections::BTreeMap;

use consul_mine_layout::{FunctionName, HostId};
use serde::Serialize;

use crate::answer::Answer;
use crate::read::Json;

#[derive(Serialize)]
pub struct Report<'a> {
    restricted: BTreeMap<&'a FunctionName, Vec<&'a HostId>>,
    values: BTreeMap<&'a FunctionName, BTreeMap<&'a HostId, &'a Json>>,
    warnings: &'a [String],
}

impl<'a> Report<'a> {
    pub fn new(answer: &'a Answer) -> Self {
        Self {
            restricted: answer
                .functions()
                .map(|(at, name)| (name, answer.restricted(at).collect()))
                .collect(),
            values: answer.functions().map(|(at, name)| (name, answer.values(at).collect())).collect(),
            warnings: &answer.warnings,
        }
    }
}
