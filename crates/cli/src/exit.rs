//! The edge of a program: its arguments come in here, and its failure and exit code go out.

use std::process::ExitCode;

use clap::Parser;
use serde::Serialize;
use serde_json::json;

use crate::{Failure, Kind, json_line, note};

/// A variable rather than a flag, so that it also covers an error in the flags.
const ERROR_FORM: &str = "CONSUL_MINE_ERRORS";

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Exit {
    No = 1,
    Usage = 2,
    Unavailable = 3,
    Denied = 4,
}

impl From<Kind> for Exit {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::No | Kind::TooFew | Kind::Failing | Kind::Conflict => Self::No,
            Kind::Usage | Kind::NeedsMaster => Self::Usage,
            Kind::Unavailable => Self::Unavailable,
            Kind::Denied => Self::Denied,
        }
    }
}

/// The whole of a `main`: parses the arguments, runs the program, and reports how it went.
pub fn run_program<A: Parser>(run: impl FnOnce(A) -> Result<(), Failure>) -> ExitCode {
    let wants_json = std::env::var_os(ERROR_FORM).is_some_and(|form| form == "json");
    let outcome = match A::try_parse() {
        Ok(args) => run(args),
        Err(error) if wants_json && error.use_stderr() => {
            Err(Failure::usage(error.to_string().trim_start_matches("error: ").trim_end()))
        }
        Err(error) => error.exit(),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    if wants_json {
        note(json_line(&json!({"kind": failure.kind, "message": failure.message})).trim_end());
    } else {
        note(format_args!("{}: error: {failure}", A::command().get_name()));
    }
    ExitCode::from(Exit::from(failure.kind) as u8)
}
