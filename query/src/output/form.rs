//! The forms, and the hosts that each of them cannot show. No I/O.

use super::address::{address, is_plain_name};
use super::table::adds_no_columns;
use crate::answer::{Answer, Shape, is_empty_list};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Form {
    Json,
    Yaml,
    /// Columns, for people
    Table,
    /// One value or list member a line, with no ids
    Lines,
    /// `id: value`, a host a line
    Txt,
    /// An inventory file
    Ansible,
    /// What a dynamic inventory script prints
    AnsibleScript,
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
        self.is_ansible() || self == Self::Prometheus
    }

    pub fn is_ansible(self) -> bool {
        matches!(self, Self::Ansible | Self::AnsibleScript)
    }
}

/// Takes out the hosts that the form cannot show, so that they do not count towards `--min-hosts` either.
pub fn fit(answer: &mut Answer, form: Form) {
    if form != Form::Report && !answer.functions.is_empty() {
        drop_restricted(answer);
    }
    if (form, answer.shape) == (Form::Table, Shape::Grains) {
        let wide = answer.hosts.iter().filter(|(_, host)| adds_no_columns(answer, host));
        let warning = |(id, _): &(_, _)| {
            format!("{id} has too many grains for a table, so it shows only those that others have")
        };
        let warnings: Vec<_> = wide.map(warning).collect();
        answer.warnings.extend(warnings);
    }
    answer.leave_out(|id, host| match form {
        Form::Lines if host.has_values() && host.values().all(is_empty_list) => {
            Some("its value is an empty list, which makes no line")
        }
        _ if form.is_ansible() && !is_plain_name(id.as_str()) => {
            Some("Ansible would not read its id as a plain name")
        }
        _ if form.is_for_other_tools() && address(id, host).is_none() => {
            Some("it has no IP address or host name to be reached at")
        }
        _ => None,
    });
}

fn drop_restricted(answer: &mut Answer) {
    for (function, name) in answer.functions.iter().enumerate() {
        let count = answer.ids(|host| host.restricts(function) && host.value(function).is_none()).count();
        if count > 0 {
            answer.warnings.push(format!(
                "{count} matching host(s) restrict {name}, as with allow_tgt or master_only; only the Salt master has those values"
            ));
        } else if answer.shape == Shape::Functions && answer.values(function).next().is_none() {
            answer.warnings.push(format!("no matching host publishes {name}"));
        }
    }
    answer.hosts.retain(|(_, host)| host.has_values());
}
