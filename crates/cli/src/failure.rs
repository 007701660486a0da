//! Why a command failed, and the exit code that says so.

use std::fmt::{self, Display};
use std::process::ExitCode;

use consul_mine_client::{Error, SetupError};
use serde::{Deserialize, Serialize};

use crate::note;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    /// The command ran, and its answer is no: too few hosts, or something unhealthy.
    No = 1,
    /// Bad usage, target or config.
    Usage = 2,
    /// Consul, or the agent, cannot be reached.
    Unavailable = 3,
    /// Consul denied the token.
    Denied = 4,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }

    /// Ends a program: prints the failure, if there is one, and gives the exit code.
    pub fn exit_code(program: &str, outcome: Result<(), Self>) -> ExitCode {
        let Err(failure) = outcome else { return ExitCode::SUCCESS };
        note(format_args!("{program}: error: {failure}"));
        ExitCode::from(failure.exit as u8)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        Self::usage(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (exit, advice) = match error {
            Error::Denied { .. } => {
                (Exit::Denied, "Give it a token with the rules that `consul-mine-agent policy` prints")
            }
            Error::Unreachable { .. } | Error::NotConsul { .. } => {
                (Exit::Unavailable, "Check that Consul runs there, and CONSUL_HTTP_ADDR or --consul-addr")
            }
            _ => (Exit::Unavailable, "Check the servers with `consul operator raft list-peers`"),
        };
        Self::new(exit, format!("{error}. {advice}"))
    }
}
