//! `doctor`: checks the way to the mine and then the mine itself, with a fix for each finding.

mod findings;
mod survey;

use consul_mine_cli::{Failure, Kind, print};
use consul_mine_client::Read;
use consul_mine_keeper::find_leftovers;
use consul_mine_layout::LastingFolder;
use consul_mine_read::Mine;
use findings::Check;
use survey::Survey;

use crate::cli::read_failure;
use crate::output::{self, Form};

const LIVE_FOLDERS: [&str; 6] = ["hosts", "grains", "data", "restricted", "index", "unindexed"];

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

    let live = LIVE_FOLDERS.map(|folder| format!("{}{folder}/", mine.prefix.root()));
    let lasting = LastingFolder::ALL.map(|folder| mine.prefix.lasting_folder(folder));
    probe(mine, &[live.clone(), lasting].concat()).await?;
    let with_values = [LastingFolder::Manifests, LastingFolder::Copies, LastingFolder::Evicted];
    let folders = [&live[..], &with_values.map(|folder| mine.prefix.lasting_folder(folder))].concat();
    let survey = mine.patiently(|| async {
        let mut survey = Survey::default();
        for folder in &folders {
            mine.client
                .complete_snapshot(&[Read::Tree(folder.clone())], |entry| survey.add(&entry, &mine.prefix))
                .await?;
        }
        Ok(survey)
    });
    let survey = survey.await.map_err(read_failure)?;
    probe(mine, &survey.folders_to_probe(&mine.prefix)).await?;
    let leftovers = mine.patiently(|| async { Ok(find_leftovers(&mine.client, &mine.prefix).await?) });
    let leftovers: Vec<_> = leftovers.await.map_err(read_failure)?.into_values().flatten().collect();
    checks.push(Check::ok("token", format!("may read {}", mine.prefix.root())));
    checks.extend(findings::checks(&survey, &leftovers, &mine.prefix));
    Ok(())
}

async fn probe(mine: &Mine, folders: &[String]) -> Result<(), Failure> {
    let probes = || async { Ok(mine.client.check_readable(folders).await?) };
    mine.patiently(probes).await.map_err(read_failure)
}
