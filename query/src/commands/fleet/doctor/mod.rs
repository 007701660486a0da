//! `doctor`: checks the way to the mine and then the mine itself, with a fix for each finding.

mod findings;
mod survey;

use std::collections::BTreeMap;

use consul_mine_cli::{Failure, Kind, print, unix_time};
use consul_mine_client::{Error, Read};
use consul_mine_keeper::{find_leftovers, read_fleet};
use consul_mine_layout::{Column, Folder, HostId, LastingFolder};
use consul_mine_read::{Datacenters, Mine};
use findings::{Check, Examined};
use futures_util::future::join_all;
use survey::Survey;

use super::patiently;
use crate::cli::read_failure;
use crate::output::{self, Form};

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
    let leader = patiently(mine, || mine.client.leader()).await?;
    checks.push(Check::ok("connection", format!("Consul answers at {}", mine.client.address())));
    checks.push(Check::ok("leader", leader.ok_or(Failure::new(Kind::Unavailable, "Consul has no leader"))?));

    let mines = mine.each_datacenter().await.map_err(read_failure)?;
    for mine in &mines {
        let examined = read(mine).await?;
        let token = Check::ok("token", format!("may read {}", mine.prefix.root()));
        for mut check in [token].into_iter().chain(examined.checks(&mine.prefix, unix_time())) {
            if let Some(name) = mine.client.datacenter() {
                check.finding = format!("{name}: {}", check.finding);
            }
            checks.push(check);
        }
    }
    checks.extend(compare_datacenters(mine).await?);
    Ok(())
}

async fn read(mine: &Mine) -> Result<Examined, Failure> {
    let Mine { client, prefix, .. } = mine;
    let live = Folder::ALL.map(|folder| prefix.live_folder(folder));
    let lasting = LastingFolder::ALL.map(|folder| prefix.lasting_folder(folder));
    let folders = [&live[..], &lasting].concat();
    patiently(mine, || client.check_readable(&folders)).await?;

    let with_values = [LastingFolder::Manifests, LastingFolder::Copies];
    let folders = [&live[..], &with_values.map(|folder| prefix.lasting_folder(folder))].concat();
    let survey = patiently(mine, || async {
        let mut survey = Survey::default();
        for folder in &folders {
            client
                .complete_snapshot(&[Read::Tree(folder.clone())], |entry| survey.add(&entry, prefix))
                .await?;
        }
        Ok(survey)
    });
    let survey = survey.await?;
    let folders = survey.folders_to_probe(prefix);
    patiently(mine, || client.check_readable(&folders)).await?;

    let fleet = patiently(mine, || read_fleet(client, prefix)).await?;
    let leftovers = patiently(mine, || find_leftovers(client, prefix, &fleet)).await?;
    let sessions = patiently(mine, || client.sessions()).await?;
    Ok(Examined { survey, fleet, leftovers: leftovers.into_values().flatten().collect(), sessions })
}

/// Looks for one id in several datacenters: in those that are named, or else in all. Each is asked only once, since
/// its outage is no fault of this mine.
async fn compare_datacenters(mine: &Mine) -> Result<Option<Check>, Failure> {
    let names = match &mine.datacenters {
        Datacenters::Named(names) => names.clone(),
        Datacenters::Local | Datacenters::All => patiently(mine, || mine.client.datacenters()).await?,
    };
    if names.len() < 2 {
        return Ok(None);
    }
    let listings = join_all(names.iter().map(|name| live_ids(mine.in_datacenter(Some(name))))).await;
    let (mut homes, mut unasked) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (name, ids) in names.into_iter().zip(listings) {
        match ids {
            Ok(ids) => ids.into_iter().for_each(|id| homes.entry(id).or_default().push(name.clone())),
            Err(_) => unasked.push(name),
        }
    }
    Ok(Some(findings::ids(&homes, &unasked)))
}

async fn live_ids(Mine { client, prefix, .. }: Mine) -> Result<Vec<HostId>, Error> {
    let folder = prefix.folder(&Column::Hosts);
    client.probe(&folder).await?;
    Ok(client.keys(&folder).await?.iter().filter_map(|key| Some(prefix.parse_key(key)?.1)).collect())
}
