//! Why a call gave no value.

use std::fmt::Display;
use std::time::Duration;

use consul_mine_layout::MAX_VALUE_BYTES;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("timed out after {}", humantime::format_duration(*.0))]
    TimedOut(Duration),
    #[error("the value is {} bytes, over the limit of {} KiB", .0, MAX_VALUE_BYTES / 1024)]
    TooLarge(u64),
    #[error("the output is over the limit of {} KiB", MAX_VALUE_BYTES / 1024)]
    Flood,
    /// Holds the function, or its argument, that is not native.
    #[error("{0} is not native, and salt-call was not found; install Salt, or set salt_call")]
    NeedsSalt(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(super) fn cannot(action: impl Display, cause: impl Display) -> Self {
        Self::Failed(format!("cannot {action}: {cause}"))
    }
}
