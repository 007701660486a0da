//! The wanted functions, in groups that one transaction can read of a host.

use std::collections::BTreeSet;

use consul_mine_client::MAX_TXN_OPS;
use consul_mine_layout::{Column, FunctionName, Prefix};

use crate::query::{Query, States};

/// The operations that a host's keys other than its values, and the markers of a refill, can take.
const OTHER_OPS: usize = 7;

#[derive(Clone, Copy)]
pub struct Function<'a> {
    /// Among the wanted ones.
    pub position: usize,
    pub name: &'a FunctionName,
    /// Whether any host may have a live value for it.
    pub has_values: bool,
    /// Whether any host may restrict it.
    pub has_markers: bool,
}

/// `folders` are those under `data/` and `restricted/`, if they were listed. There is always a group.
pub fn groups<'a>(
    prefix: &Prefix,
    query: &'a Query,
    folders: Option<&BTreeSet<String>>,
) -> Vec<Vec<Function<'a>>> {
    let exists = |column| folders.is_none_or(|folders| folders.contains(&prefix.folder(&column)));
    let (mut groups, mut group, mut ops) = (Vec::new(), Vec::new(), OTHER_OPS);
    for (position, name) in query.want.functions.iter().enumerate() {
        let has_values = exists(Column::Data(name.clone()));
        let has_markers = exists(Column::Restricted(name.clone()));
        let own_ops = [has_values, has_markers, query.states != States::Up].iter().filter(|op| **op).count();
        if ops + own_ops > MAX_TXN_OPS {
            groups.push(std::mem::take(&mut group));
            ops = OTHER_OPS;
        }
        ops += own_ops;
        group.push(Function { position, name, has_values, has_markers });
    }
    groups.push(group);
    groups
}
