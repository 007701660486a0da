//! `doctor`: checks the way to the mine and then the mine itself, with a fix for each finding.

mod survey;

use consul_mine_cli::{Failure, Kind, print, printable};
use consul_mine_client::Read;
use consul_mine_layout::Column;
use consul_mine_read::Mine;
use futures_util::future::try_join_all;
use serde::Serialize;
use survey::Survey;

use crate::cli::read_failure;
use crate::output::{self, Form};

const FOLDERS: [&str; 6] = ["hosts", "grains", "data", "restricted", "index", "unindexed"];

#[derive(Serialize)]
struct Check {
    check: &'static str,
    finding: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    ok: bool,
}

impl Check {
    fn ok(check: &'static str, finding: impl Into<String>) -> Self {
        Self { check, finding: finding.into(), fix: None, ok: true }
    }

    fn problem(check: &'static str, finding: impl Into<String>, fix: &str) -> Self {
        Self { check, finding: finding.into(), fix: Some(fix.into()), ok: false }
    }

    fn text(&self) -> String {
        let line = format!(
            "{:7}  {:10}  {}\n",
            if self.ok { "ok" } else { "PROBLEM" },
            self.check,
            printable(&self.finding)
        );
        line + &self.fix.as_ref().map(|fix| format!("{:21}fix: {fix}\n", "")).unwrap_or_default()
    }
}

pub async fn run(mine: &Mine, form: Option<Form>) -> Result<(), Failure> {
    let mut checks = Vec::new();
    let stopped = examine(mine, &mut checks).await.err();
    let exit = stopped.as_ref().map_or(Kind::No, |failure| failure.kind);
    checks.extend(stopped.map(|failure| match failure.kind {
        Kind::Denied => Check::problem(
            "token",
            failure.message,
            "`consul-mine-agent policy reader` prints the rules; pass the token in CONSUL_HTTP_TOKEN",
        ),
        _ if checks.is_empty() => Check::problem(
            "connection",
            failure.message,
            "start Consul, or set CONSUL_HTTP_ADDR, and CONSUL_CACERT for TLS",
        ),
        _ => Check::problem(
            "leader",
            failure.message,
            "bring back a majority of the servers; until then, --stale=AGE gives answers",
        ),
    }));
    print(&output::render_other(form.unwrap_or(Form::Table), &checks, || {
        checks.iter().map(Check::text).collect()
    })?)?;
    match checks.iter().filter(|check| !check.ok).count() {
        0 => Ok(()),
        count => Err(Failure::new(exit, format!("found {count} problem(s)"))),
    }
}

/// Stops at a failure that the later checks would only repeat.
async fn examine(mine: &Mine, checks: &mut Vec<Check>) -> Result<(), Failure> {
    let leader = mine.patiently(|| async { Ok(mine.client.leader().await?) }).await.map_err(read_failure)?;
    checks.push(Check::ok("connection", format!("Consul answers at {}", mine.client.address())));
    checks.push(Check::ok("leader", leader.ok_or(Failure::new(Kind::Unavailable, "Consul has no leader"))?));

    let folders = FOLDERS.map(|folder| format!("{}{folder}/", mine.prefix.root()));
    probe(mine, &folders).await?;
    let survey = mine.patiently(|| async {
        let mut survey = Survey::default();
        for folder in &folders {
            mine.client
                .snapshot(&[Read::Tree(folder.clone())], |entry| survey.add(&entry, &mine.prefix))
                .await?;
        }
        Ok(survey)
    });
    let survey = survey.await.map_err(read_failure)?;
    let data: Vec<_> =
        survey.functions.iter().map(|name| mine.prefix.folder(&Column::Data(name.clone()))).collect();
    probe(mine, &data).await?;
    checks.push(Check::ok("token", format!("may read {}", mine.prefix.root())));
    checks.extend(survey.checks(&mine.prefix));
    Ok(())
}

async fn probe(mine: &Mine, folders: &[String]) -> Result<(), Failure> {
    let probes = || async { Ok(try_join_all(folders.iter().map(|folder| mine.client.probe(folder))).await?) };
    mine.patiently(probes).await.map(drop).map_err(read_failure)
}
