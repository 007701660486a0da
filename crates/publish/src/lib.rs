//! Keeps one host's keys in Consul equal to what is desired.
//!
//! | module | job |
//! |---|---|
//! | `publisher` | Runs `lease` and `schedule` side by side, so that a slow write never delays a renewal. |
//! | `lease` | Holds the host's session, on the best node that its token may use. |
//! | `schedule` | Decides when the keys are brought in line. |
//! | `round` | Does that once: reads the keys back, and makes the writes of a plan. |
//! | `plan` | Decides every write. No I/O. |
//! | `host_keys` | The reads and writes themselves. |

mod desired;
mod heartbeat;
mod host_keys;
mod identity;
mod inherit;
mod key;
mod lease;
mod limits;
mod plan;
mod publisher;
mod report;
mod round;
mod schedule;

pub use desired::{Bytes, Content, Desired, Function, Order};
pub use heartbeat::Heartbeat;
pub use identity::Identity;
pub use lease::{KnownSession, SaveSessions, SavedSessions};
pub use limits::{MAX_FUNCTIONS, MAX_REASON_BYTES, check_names};
pub use publisher::Publisher;
pub use report::{Event, Publication, Report};
