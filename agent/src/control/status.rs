//! The agent's account of itself, and how `status` shows it.

use std::collections::BTreeMap;

use consul_mine_cli::{Failure, format_time, json_pretty, print, printable};
use consul_mine_layout::{FunctionName, HostId, NoLongerPublished};
use serde::{Deserialize, Serialize};

use crate::host::Source;
use crate::state::{Drain, Failing};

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
    /// `None` while the host is not in the mine.
    pub state: Option<State>,
    pub drain: Option<Drain>,
    /// `None` with no readiness check.
    pub ready: Option<ReadyStatus>,
    /// Whether its copies stay until it is forgotten.
    pub remember: bool,
    pub withheld_grains: Vec<String>,
    pub runs: BTreeMap<FunctionName, RunStatus>,
    /// The ACL rules without which the host has no copies.
    pub missing_rules: Vec<String>,
    /// The newest `version` of the document that `import` takes.
    pub report_version: u32,
    /// Those of the withheld grains that `public_grains` would publish.
    pub private_grains: Vec<String>,
    pub settled: bool,
    /// The functions of the minion's config that only its report can publish.
    pub waiting_for_report: Vec<FunctionName>,
    pub no_longer_published: NoLongerPublished,
    /// `None` is the Consul client's.
    pub session_node: Option<String>,
}

/// The states that a host can be in while its agent runs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Up,
    Drained,
    Unready,
    Evicted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadyStatus {
    pub passing: bool,
    /// When the last check that passed began, in seconds since 1970.
    pub passed_at: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunStatus {
    pub source: Source,
    pub last_run: Option<u64>,
    pub last_change: Option<u64>,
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

/// What it costs that the token lacks these rules, if any.
pub fn lack_of_copies(missing_rules: &[String]) -> Option<String> {
    (!missing_rules.is_empty()).then(|| {
        format!(
            "the token may not write this host's copies, so --include-down has no values of it while it is out \
             or down. Add to its policy: {}",
            missing_rules.iter().map(|rule| rule.trim()).collect::<Vec<_>>().join(" ")
        )
    })
}

impl Status {
    /// One line, for systemd.
    pub fn summary(&self) -> String {
        let published =
            format!("{} is {} with {} function(s)", self.id, self.heading(), self.functions.len());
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

    fn heading(&self) -> &'static str {
        match self.state {
            Some(State::Drained) => "drained",
            Some(State::Unready) => "unready",
            Some(State::Evicted) => "evicted",
            _ if self.published => "published",
            _ => "not published",
        }
    }

    fn text(&self) -> String {
        let remembered = if self.remember { ", remembered" } else { "" };
        let Self { id, version, consul, .. } = self;
        let mut lines =
            vec![format!("{id}: {}{remembered} (agent {version}, Consul at {consul})", self.heading())];
        lines.extend(self.drain.iter().map(|drain| format!("drained {drain}")));
        let width = self.functions.keys().map(|name| name.as_str().chars().count()).max().unwrap_or(0);
        for (name, status) in &self.functions {
            let run = self.runs.get(name).map(RunStatus::text).unwrap_or_default();
            lines.push(format!("  {:width$}  {}{run}", name.as_str(), status.text()));
        }
        lines.extend(self.session_node.iter().map(|node| format!("session on the node {node}")));
        if !self.private_grains.is_empty() {
            lines.push(format!("private grains (see public_grains): {}", self.private_grains.join(", ")));
        }
        lines.extend(self.problems.iter().map(|problem| format!("problem: {problem}")));
        lines.extend(self.notices.iter().map(|notice| format!("notice: {notice}")));
        lines.iter().map(|line| printable(line).into_owned() + "\n").collect()
    }
}

impl FunctionStatus {
    fn text(&self) -> String {
        match self {
            Self::Ok => "ok".into(),
            Self::Restricted => "restricted: only the Salt master has its value".into(),
            Self::Pending => "in its first run".into(),
            Self::Denied => "denied".into(),
            Self::Failing(failing) => format!("failing since {}", format_time(failing.since)),
        }
    }
}

impl RunStatus {
    fn text(&self) -> String {
        let when = |what, time: Option<u64>| {
            time.map(|time| format!(", {what} {}", format_time(time))).unwrap_or_default()
        };
        format!(
            " (from {}{}{})",
            self.source.describe(),
            when("ran", self.last_run),
            when("changed", self.last_change)
        )
    }
}
