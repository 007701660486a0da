//! The forms of an answer. In each, another host's text stays text. No I/O.

mod address;
mod ansible;
mod prometheus;
mod report;
mod text;

use consul_mine_cli::{Failure, json_line, json_pretty};
use consul_mine_layout::HostId;
use serde::Serialize;
pub use text::{cell, table};

use crate::answer::Answer;
use crate::read::Host;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Form {
    Json,
    Yaml,
    /// Columns, for people
    Table,
    /// One value or list member a line, with no ids
    Lines,
    /// An inventory file
    Ansible,
    /// A file_sd list
    Prometheus,
    /// JSON with the restricted hosts and the warnings too, for programs
    Report,
}

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub form: Form,
    pub port: u16,
    /// JSON on one line, as `watch` prints it.
    pub one_line: bool,
}

impl Form {
    pub fn is_for_other_tools(self) -> bool {
        matches!(self, Self::Ansible | Self::Prometheus)
    }
}

/// Why a host cannot go into a form. It then does not count towards `--min-hosts` either.
pub fn unusable(id: &HostId, host: &Host, form: Form) -> Option<&'static str> {
    match form {
        Form::Lines
            if host.has_values() && host.values().all(|value| text::members(&value.parse()).is_empty()) =>
        {
            Some("its value is an empty list, which makes no line")
        }
        Form::Ansible if !address::is_plain_name(id.as_str()) => {
            Some("Ansible would not read its id as a plain name")
        }
        Form::Ansible | Form::Prometheus if address::address(id, host).is_none() => {
            Some("it has no IP address or host name to be reached at")
        }
        _ => None,
    }
}

pub fn render(answer: &Answer, style: Style) -> String {
    match style.form {
        Form::Json => json(answer, style),
        Form::Yaml => yaml(answer),
        Form::Table => text::answer_table(answer),
        Form::Lines => text::lines(answer),
        Form::Ansible => json(&ansible::inventory(answer), style),
        Form::Prometheus => json(&prometheus::targets(answer, style.port), style),
        Form::Report => json(&report::Report::new(answer), style),
    }
}

/// For the commands whose result is not an [`Answer`].
pub fn render_other(
    form: Form,
    data: &impl Serialize,
    table: impl FnOnce() -> String,
) -> Result<String, Failure> {
    match form {
        Form::Json => Ok(json_pretty(data)),
        Form::Yaml => Ok(yaml(data)),
        Form::Table => Ok(table()),
        _ => Err(Failure::usage("this command prints json, yaml or table")),
    }
}

fn json(data: &impl Serialize, style: Style) -> String {
    if style.one_line { json_line(data) } else { json_pretty(data) }
}

fn yaml(data: &impl Serialize) -> String {
    consul_mine_yaml::to_string(&serde_json::to_value(data).expect("what we print has only text keys"))
}
