//! Looks after the keys that outlive a host: notes when it went down, forgets it, evicts it, and sweeps up.
//!
//! Any number of keepers may run beside hosts that come and go, with no lock between them. That rests on
//! two things:
//!
//! 1. A host changes its manifest with its record whenever it returns, and before it writes a copy or a hint.
//! 2. A [`Census`] reads the manifests before the records, and every write to a host's keys checks that its
//!    manifest is still as the census saw it.
//!
//! So a write lands only if the host has not been back since it was seen to be away.
//!
//! `census`, `plan`, `outage`, `rules` and `change` decide, with no I/O and no clock. `keeper`, `retire` and
//! `sweep` carry that out through a [`Store`].

mod census;
mod change;
mod keeper;
mod outage;
mod plan;
mod retire;
mod rules;
mod store;
mod survey;
mod sweep;

pub use census::{Census, Tally};
pub use keeper::{Event, Keeper};
pub use outage::Hold;
pub use retire::{Evicted, Forgotten, evict, evictions, forget, lift};
pub use rules::Rules;
pub use store::Store;
pub use sweep::find_leftovers;

#[cfg(test)]
mod tests;
