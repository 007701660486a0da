//! What the two consul-mine programs share at their edge: flags, exit codes and output.

mod connection;
mod duration;
mod exit;
mod failure;
mod file;
mod runtime;
mod text;

pub use connection::ConnectionFlags;
pub use duration::{format_duration, format_time, parse_duration, unix_time};
pub use exit::run_program;
pub use failure::{Failure, Kind};
pub use file::{UNFINISHED, replace_file};
pub use runtime::block_on;
pub use text::{json_line, json_pretty, note, print, printable};
