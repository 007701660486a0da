//! The keys that the token may not write. The host is published without them.

use std::collections::BTreeSet;

use consul_mine_layout::{FunctionName, policy};

use crate::key::{self, Key, Observed};
use crate::report::Reporter;
use crate::{Desired, Event, Identity};

#[derive(Default)]
pub struct Denied {
    pub keys: BTreeSet<Key>,
    /// The functions that were last reported as denied.
    functions: BTreeSet<FunctionName>,
}

impl Denied {
    pub fn allows_copies(&self) -> bool {
        !self.keys.iter().any(Key::is_needed_for_copies)
    }

    /// Forgets the keys that the host neither needs nor has.
    pub fn forget_unused(&mut self, desired: &Desired, observed: &Observed) {
        if !self.keys.is_empty() {
            let in_use = key::in_use(desired);
            self.keys.retain(|key| in_use.contains(key) || observed.contains_key(key));
        }
    }

    pub fn report(&mut self, desired: &Desired, identity: &Identity, reporter: &Reporter) {
        let live = self.keys.iter().filter(|key| matches!(key, Key::Live(_)));
        let functions: BTreeSet<_> = live.filter_map(Key::function).cloned().collect();
        for name in functions.difference(&self.functions) {
            reporter.tell(Event::FunctionDenied(name.clone()));
        }
        for name in self.functions.difference(&functions).filter(|name| desired.functions.contains_key(*name))
        {
            reporter.tell(Event::FunctionAllowed(name.clone()));
        }
        self.functions = functions;

        let columns = self.keys.iter().filter_map(|key| match key {
            Key::Live(column) => Some(column.clone()),
            _ => None,
        });
        let mut missing_rules = Vec::new();
        if !self.allows_copies() {
            missing_rules =
                policy::copies(&identity.prefix, &identity.id).lines().map(str::to_owned).collect();
        }
        let lacks_hints = desired.index().filter_map(Key::hint).any(|hint| self.keys.contains(&hint));
        reporter.update(|report| {
            report.denied = columns.collect();
            report.hints_denied = lacks_hints && missing_rules.is_empty();
            report.missing_rules = missing_rules;
        });
    }
}
