//! What makes a strict query fail.

use std::fmt;

use consul_mine_layout::{FunctionName, HostId};

use super::row::Row;
use crate::plan::Plan;
use crate::plan::functions::Function;
use crate::query::States;

/// A wanted function whose value on a matching host is stale or missing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Failing {
    pub id: HostId,
    pub function: FunctionName,
    /// The function has not run yet.
    pub is_pending: bool,
}

impl fmt::Display for Failing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_pending { "pending" } else { "failing" };
        write!(f, "{} is {state} on {}", self.function, self.id)
    }
}

/// The functions of the plan that fail or are pending on a matching host.
pub(crate) fn failing(plan: &Plan, id: &HostId, row: &Row) -> Vec<Failing> {
    let record = row.record();
    let Some(healths) = record.map(|own| &own.functions).or(row.manifest().map(|own| &own.functions)) else {
        return Vec::new();
    };
    let mut failing = Vec::new();
    for &Function { position, name, .. } in &plan.functions {
        let Some(health) = healths.get(name) else { continue };
        let is_held_back = record.is_some_and(|own| own.unready_functions.contains(name));
        if is_held_back && plan.query.states == States::Up {
            continue;
        }
        // After a reboot, a copy stands in for the live key until the function has run.
        let has_only_a_copy =
            !is_held_back && record.is_some_and(|own| own.out.is_none() && !own.publishes(name));
        if health.failing_since.is_some() || !row.has(position) || has_only_a_copy {
            let is_pending = health.failing_since.is_none();
            failing.push(Failing { id: id.clone(), function: name.clone(), is_pending });
        }
    }
    failing
}
