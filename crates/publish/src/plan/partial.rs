//! Whether a plan takes a host through states that readers must not show.

use consul_mine_layout::{Column, Partial};

use super::{Change, Situation, Write};
use crate::key::{self, Key, Observed};

/// What the record and the manifest say in every transaction of a plan but the last.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Unfinished {
    pub live: Option<Partial>,
    pub copies: bool,
}

impl Unfinished {
    /// A plan that follows one that was cut short finishes it.
    pub fn during(writes: &[Write], Situation { observed, copies_session, .. }: &Situation) -> Self {
        let changed: Vec<_> = writes.iter().map(|write| changed_values(write, observed)).collect();
        let spans_writes = |is_wanted: fn(&&Key) -> bool| {
            changed.iter().filter(|keys| keys.iter().any(is_wanted)).count() > 1
        };
        let was_served =
            observed.get(&Key::Live(Column::Grains)).is_some_and(|grains| grains.session.is_some());
        let partial = if was_served { Partial::Changing } else { Partial::Joining };
        let live = spans_writes(|key| matches!(key, Key::Live(_))).then_some(partial);
        // Under the same grains, each copy is simply the last value that the host published.
        let copies = spans_writes(|key| matches!(key, Key::Copy(_)))
            && changed.iter().any(|keys| keys.contains(&&Key::Copy(Column::Grains)));
        let goes_on = writes.len() > 1;
        // Copies that leave a short session would go with it, should the host die before it has moved them all.
        let short = key::holder(observed).filter(|holder| Some(*holder) != *copies_session);
        let copies_move = short.is_some()
            && observed.iter().any(|(key, old)| matches!(key, Key::Copy(_)) && old.session.as_ref() == short);
        let was_partial = key::manifest(observed).is_some_and(|manifest| manifest.partial);
        Self {
            live: key::record(observed).and_then(|record| record.partial).filter(|_| goes_on).or(live),
            copies: copies || (goes_on && (copies_move || was_partial)),
        }
    }
}

/// The grains, values and their copies that a write changes for readers. Handing a key to another session does
/// not, unless it takes a deletion in a write of its own.
fn changed_values<'a>(write: &'a Write, observed: &Observed) -> Vec<&'a Key> {
    let is_new = |change: &&Change| match change {
        Change::Check(_) => false,
        Change::Put(put) => observed.get(&put.key).is_none_or(|old| old.value != put.value),
        Change::Delete(_) => true,
    };
    let mut keys = match write {
        Write::Transaction(changes) => changes.iter().filter(is_new).map(Change::key).collect(),
        Write::Alone(put) => vec![&put.key],
    };
    keys.retain(|key| {
        key.function().is_some() || matches!(key, Key::Live(Column::Grains) | Key::Copy(Column::Grains))
    });
    keys
}
