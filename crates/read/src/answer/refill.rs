//! The evidence that hosts are missing only because Consul has lost them.

use std::fmt::{self, Display};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refill {
    /// How many hosts have come back in the last few seconds.
    pub returned: usize,
    /// They had lost their copies too, so nothing shows who else is missing.
    pub is_wipe: bool,
}

impl Display for Refill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lost = if self.is_wipe { "its keys" } else { "many hosts at once" };
        write!(
            f,
            "the mine is refilling: Consul lost {lost}, and {} host(s) have just come back",
            self.returned
        )
    }
}
