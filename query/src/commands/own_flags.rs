//! Keeps each command to the shared flags that mean something to it.
//!
//! The shared flags may stand before the command too, so the parser has to know them all for every command.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, Error};

/// The ids of the shared flags that a command does not take.
fn foreign_flags(command: &str) -> &'static [&'static str] {
    match command {
        "explain" => &["min_hosts"],
        "doctor" => &["min_hosts", "allow_partial", "nodegroups"],
        // An old or partial view could erase a live host.
        "forget" | "evict" | "grant" | "revoke" => &["min_hosts", "stale", "allow_partial", "nodegroups"],
        "keeper" => &["min_hosts", "stale", "allow_partial", "out"],
        _ => &[],
    }
}

/// A method, so that the parser's `#[command]` attribute can call it.
pub trait HideForeignFlags {
    /// Takes the foreign flags out of each command's help.
    fn hide_foreign_flags(self) -> Self;
}

impl HideForeignFlags for Command {
    fn hide_foreign_flags(self) -> Self {
        let shared: Vec<_> = self.get_arguments().cloned().collect();
        self.mut_subcommands(|command| {
            let foreign = foreign_flags(command.get_name());
            let flags = shared.iter().filter(|flag| foreign.contains(&flag.get_id().as_str()));
            command.args(flags.map(|flag| flag.clone().hide(true)))
        })
    }
}

/// Adds no flag. Parsing it fails if the command was given a foreign one.
#[derive(Debug)]
pub struct OnlyOwnFlags;

impl clap::FromArgMatches for OnlyOwnFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let command = matches.subcommand_name().unwrap_or_default();
        let is_given = |id: &&&str| matches.value_source(id) == Some(ValueSource::CommandLine);
        match foreign_flags(command).iter().find(is_given) {
            Some(id) => Err(Error::raw(
                ErrorKind::UnknownArgument,
                format!("`{command}` takes no --{}", id.replace('_', "-")),
            )),
            None => Ok(Self),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(drop)
    }
}

impl clap::Args for OnlyOwnFlags {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}
