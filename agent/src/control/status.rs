//! The agent's account of itself, and how `status` shows it.

use std::collections::BTreeMap;
use std::fmt::Write;

use consul_mine_cli::{Failure, format_time, json_pretty, print, printable};
use consul_mine_layout::{FunctionName, HostId};
use serde::{Deserialize, Serialize};

use crate::state::Failing;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum StatusForm {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub id: HostId,
    pub version: String,
    pub consul: String,
    /// Whether the host is in the mine, as far as the agent knows.
    pub published: bool,
    pub functions: BTreeMap<FunctionName, FunctionStatus>,
    /// The gravest first. With none, all is well.
    pub problems: Vec<Failure>,
    /// Worth knowing, but no reason to fail.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FunctionStatus {
    Ok,
    Restricted,
    /// In its first run.
    Pending,
    /// The token may not write its key.
    Denied,
    Failing(Failing),
}

impl Status {
    /// One line, for systemd.
    pub fn summary(&self) -> String {
        let published = format!("{} is published with {} function(s)", self.id, self.functions.len());
        match (self.published, self.problems.first()) {
            (true, None) => published,
            (true, Some(problem)) => format!("{published}, but {problem}"),
            (false, problem) => {
                format!("{} is not published: {}", self.id, problem.map_or("", |p| &p.message))
            }
        }
    }

    /// Prints the status, and fails if there is a problem.
    pub fn show(self, form: StatusForm) -> Result<(), Failure> {
        print(&match form {
            StatusForm::Json => json_pretty(&self),
            StatusForm::Text => self.text(),
        })?;
        self.problems.into_iter().next().map_or(Ok(()), Err)
    }

    fn text(&self) -> String {
        let standing = if self.published { "published" } else { "not published" };
        let mut lines =
            vec![format!("{}: {standing} (agent {}, Consul at {})", self.id, self.version, self.consul)];
        let width = self.functions.keys().map(|name| name.as_str().chars().count()).max().unwrap_or(0);
        for (name, status) in &self.functions {
            let state = match status {
                FunctionStatus::Ok => "ok".into(),
                FunctionStatus::Restricted => "restricted by allow_tgt".into(),
                FunctionStatus::Pending => "in its first run".into(),
                FunctionStatus::Denied => "denied".into(),
                FunctionStatus::Failing(failing) => format!("failing since {}", format_time(failing.since)),
            };
            lines.push(format!("  {name:width$}  {state}"));
        }
        lines.extend(self.problems.iter().map(|problem| format!("problem: {problem}")));
        lines.extend(self.notices.iter().map(|notice| format!("notice: {notice}")));
        lines.iter().fold(String::new(), |mut text, line| {
            let _ = writeln!(text, "{}", printable(line));
            text
        })
    }
}
