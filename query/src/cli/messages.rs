//! What goes to standard error: news, warnings, and the reader's errors with advice.

use std::fmt::Display;

use consul_mine_cli::{Failure, Kind, note};
use consul_mine_read::{Error, Unjudged, Why};

/// A fault that every host has would otherwise fill the screen.
const WARNINGS_SHOWN: usize = 20;

pub fn tell(news: impl Display) {
    note(format_args!("consul-mine: {news}"));
}

pub fn warn(message: impl Display) {
    tell(format_args!("warning: {message}"));
}

/// Warns of the first few, and counts the rest.
pub fn warn_all(warnings: &[impl Display]) {
    warnings.iter().take(WARNINGS_SHOWN).for_each(warn);
    if warnings.len() > WARNINGS_SHOWN {
        warn(format_args!("and {} more; `consul-mine doctor` sums them up", warnings.len() - WARNINGS_SHOWN));
    }
}

pub fn read_failure(error: Error) -> Failure {
    let (kind, advice) = match error {
        Error::Consul(error) => return error.into(),
        Error::Datacenter { name, cause } => {
            let Failure { kind, message } = read_failure(*cause);
            return Failure::new(kind, format!("cannot read the datacenter {name}: {message}"));
        }
        Error::Runaway(_) | Error::Unjudged(Unjudged { why: Why::Runaway(_), .. }) => {
            return Failure::usage(error);
        }
        Error::Late { .. } => (Kind::Unavailable, "Check that it has a leader, or raise --timeout"),
        Error::Refilling(_) => (
            Kind::Unavailable,
            "That ends seconds after the last host is back: ask again, or raise --timeout",
        ),
        Error::Unjudged(Unjudged { why: Why::Withheld { .. }, .. }) => {
            return Failure::new(Kind::NeedsMaster, format!("this query needs the Salt master: {error}"));
        }
        Error::Failing(_) => (Kind::Failing, "`consul-mine-agent status` on such a host gives the cause"),
        Error::Unjudged(Unjudged { why: Why::TwoDatacenters(_), .. }) => {
            (Kind::Conflict, "Rename or forget one, or ask one datacenter at a time")
        }
    };
    Failure::new(kind, format!("{error}. {advice}"))
}
