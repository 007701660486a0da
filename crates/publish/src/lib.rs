//! Keeps one host's keys in Consul equal to what is desired.
//!
//! | module | job |
//! |---|---|
//! | `publisher` | Runs `lease` and `schedule` side by side, so that a slow write never delays a renewal. |
//! | `lease` | Holds the session. |
//! | `schedule` | Decides when the keys are brought in line. |
//! | `round` | Does that once: reads the keys back, and makes the writes of a plan. |
//! | `plan` | Decides every write. No I/O. |
//! | `keys` | The reads and writes themselves. |

mod desired;
mod heartbeat;
mod identity;
mod inherit;
mod key;
mod keys;
mod lease;
mod limits;
mod plan;
mod publisher;
mod report;
mod round;
mod schedule;
mod sessions;
mod store;

pub use desired::{Bytes, Content, Desired, Function, Order};
pub use heartbeat::Heartbeat;
pub use identity::Identity;
pub use limits::{MAX_FUNCTIONS, MAX_REASON_BYTES, check_names};
pub use publisher::Publisher;
pub use report::{Event, Publication, Report};
pub use sessions::{KnownSession, SaveSessions, SavedSessions};
pub use store::{Store, Stored};
