//! Query a Salt-style mine in Consul that forgets dead hosts.
//!
//! Each module uses only those below it:
//!
//! - `commands` has the command line, and runs each command.
//! - `cli` turns flags and the config into a checked request, and the reader's errors into failures.
//! - `output` fits an answer to a form, and prints it.
//! - `answer` is what a read found.

mod answer;
mod cli;
mod commands;
mod output;

pub use commands::{Args, run};
