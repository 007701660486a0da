//! Looks after the keys that outlive a host: notes when it went down, forgets it, evicts it, and sweeps up.
//!
//! Any number of keepers may run beside hosts that come and go, with no lock between them. That rests on
//! two things:
//!
//! 1. A host changes its manifest with its record whenever it returns, and before it writes a copy or a hint.
//! 2. The manifests are read before the records, and every write to a host's keys checks that its manifest is
//!    still as it was read.
//!
//! So a write lands only if the host has not been back since it was seen to be away.
//!
//! `fleet`, `states`, `hold`, `plan`, `rules` and `homes` decide, with no I/O and no clock. `read`, `writes`, `keeper`,
//! `retire` and `sweep` talk to Consul.

mod fleet;
mod hold;
mod homes;
mod keeper;
mod plan;
mod read;
mod retire;
mod rules;
mod states;
mod sweep;
mod writes;

pub use fleet::{Counts, Fleet};
pub use hold::Hold;
pub use homes::{Home, Trace};
pub use keeper::{Event, Keeper};
pub use plan::Now;
pub use read::{read_fleet, traces};
pub use retire::{Evicted, Forgotten, evict, evictions, forget, lift};
pub use rules::Rules;
pub use states::StateChange;
pub use sweep::find_leftovers;

#[cfg(test)]
mod tests;
