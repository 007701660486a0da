//! The evidence that hosts are missing only because Consul has lost them.

use std::fmt::{self, Display};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refill {
    /// How many hosts have come back lately.
    pub returned: usize,
}

impl Display for Refill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the mine is refilling: Consul lost its hosts, and {} have just come back", self.returned)
    }
}
