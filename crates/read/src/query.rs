//! What a caller asks.

use std::sync::Arc;

use consul_mine_layout::{Column, FunctionName};
use consul_mine_target::Target;

#[derive(Clone, Debug)]
pub struct Query {
    pub target: Arc<Target>,
    pub want: Want,
    pub states: States,
    /// Whether a wanted function that is failing or pending on a matching host makes the query fail.
    pub strict: bool,
}

/// What to bring back of each host that matches.
#[derive(Clone, Debug, Default)]
pub struct Want {
    /// If there are any, a host with none of them is not found.
    pub functions: Vec<FunctionName>,
    pub grains: KeepGrains,
    /// The host's record, its manifest and its presence.
    pub records: bool,
    /// A host that matches is found even if it has none of the functions.
    pub every_host: bool,
    /// A host that withholds one of [`KeepGrains::Paths`] is unjudged. Otherwise that is a warning.
    pub whole_grains: bool,
    /// What `mine.get` needs to fill an answer in by way of the Salt master: see [`crate::Host::is_undecided`].
    pub for_salt: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum KeepGrains {
    #[default]
    None,
    Paths(Vec<String>),
    All,
}

/// The states of the hosts that a query takes in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum States {
    #[default]
    Up,
    /// Hosts that are drained, unready, stopped or down too.
    IncludeDown,
    /// Evicted hosts too. They have no grains, so only their ids can match.
    All,
}

impl Want {
    /// A column that any token which can answer the query may read.
    pub fn readable_column(&self) -> Column {
        match self.functions.first() {
            Some(function) => Column::Data(function.clone()),
            None if self.grains == KeepGrains::None => Column::Hosts,
            None => Column::Grains,
        }
    }
}

impl Query {
    /// A query of the hosts that are up, which is not strict.
    pub fn new(target: impl Into<Arc<Target>>, want: Want) -> Self {
        Self { target: target.into(), want, states: States::Up, strict: false }
    }
}
