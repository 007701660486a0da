//! In which datacenter each host lives.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_cli::Failure;
use consul_mine_layout::HostId;
use consul_mine_read::{Datacenters, Error, Found, Mine, Query, States, Want};
use consul_mine_target::{Kind, Nodegroups, Target};
use futures_util::future::join_all;

use super::acl_failure;
use super::holdings::{Holding, Holdings};
use crate::cli::{self, warn};

/// For more hosts than this, it costs less to read them all.
const LISTED_IDS: usize = 1000;

pub struct Places {
    pub local: String,
    /// The datacenters whose hosts this run is for. Never empty.
    pub scope: BTreeSet<String>,
    all: BTreeSet<String>,
    /// Where each host has keys, as far as was asked.
    known: BTreeMap<HostId, BTreeSet<String>>,
    /// A datacenter could not be asked, so any host may have a namesake there.
    pub is_unsure: bool,
}

impl Places {
    pub async fn new(mine: &Mine) -> Result<Self, Failure> {
        let names = mine.patiently(|| mine.client.local_and_other_datacenters());
        let (local, mut all) = names.await.map_err(read_failure)?;
        all.insert(local.clone());
        let scope = match &mine.datacenters {
            Datacenters::Local => [local.clone()].into(),
            Datacenters::Named(names) => names.clone(),
            Datacenters::All => all.clone(),
        };
        Ok(Self { local, scope, all, known: BTreeMap::new(), is_unsure: false })
    }

    /// What the hosts have published in each datacenter of the scope.
    pub async fn read_scope(
        &mut self,
        mine: &Mine,
        ids: &[&HostId],
        want: Want,
    ) -> Result<BTreeMap<String, Found>, Failure> {
        let read = self.read(mine, self.scope.clone(), ids, want).await?;
        read.into_iter().map(|(name, found)| Ok((name, found?))).collect()
    }

    /// Looks outside the scope for hosts of those ids that have a policy for several datacenters.
    pub async fn find_namesakes(
        &mut self,
        mine: &Mine,
        holdings: &Holdings,
        ids: impl Iterator<Item = &HostId>,
    ) -> Result<(), Failure> {
        let ids: Vec<_> = ids.filter(|id| holdings.of(id).any(|own| own.datacenter().is_none())).collect();
        for (name, found) in self.read(mine, &self.all - &self.scope, &ids, Want::default()).await? {
            if let Err(failure) = found {
                warn(format_args!("cannot tell whether a host in {name} shares a policy: {failure}"));
                self.is_unsure = true;
            }
        }
        Ok(())
    }

    async fn read(
        &mut self,
        mine: &Mine,
        datacenters: BTreeSet<String>,
        ids: &[&HostId],
        want: Want,
    ) -> Result<Vec<(String, Result<Found, Failure>)>, Failure> {
        let ids: Vec<_> = ids.iter().map(|id| id.as_str()).collect();
        let (kind, text) = match ids.as_slice() {
            [] => return Ok(Vec::new()),
            ids if ids.len() > LISTED_IDS || ids.iter().any(|id| id.contains(',')) => {
                (Kind::Glob, "*".to_owned())
            }
            ids => (Kind::List, ids.join(",")),
        };
        let target = Target::parse(kind, &text, &Nodegroups::default())?;
        let query = Query { states: States::IncludeDown, ..Query::new(target, want) };
        let mine = Mine { client: mine.client.resending_when_limited(), ..mine.clone() };
        let reads = datacenters.into_iter().map(async |name| {
            let found = mine.in_datacenter(Some(&name)).read_here(&query).await;
            (name, found.map_err(read_failure))
        });
        let read = join_all(reads).await;
        for (name, found) in &read {
            for (id, _) in found.iter().flat_map(|found| &found.hosts) {
                self.known.entry(id.clone()).or_default().insert(name.clone());
            }
        }
        Ok(read)
    }

    /// Those of a host's policies that count in a datacenter of the scope.
    pub fn in_scope<'h>(&self, holdings: &'h Holdings, id: &HostId) -> impl Iterator<Item = &'h Holding> {
        holdings.of(id).filter(|holding| self.scope.iter().any(|name| holding.counts_in(name)))
    }

    /// The datacenters outside the scope in which a host of this id may be using the policy.
    pub fn sharing(&self, id: &HostId, holding: &Holding) -> Vec<String> {
        let known = self.known.get(id).into_iter().flatten();
        known.filter(|name| !self.scope.contains(*name) && holding.counts_in(name)).cloned().collect()
    }

    /// Where in the scope the host has keys.
    pub fn publishing(&self, id: &HostId) -> Option<&str> {
        self.pick(|name| self.known.get(id).is_some_and(|known| known.contains(name)))
    }

    /// A datacenter of the scope that passes the test, the local one first.
    pub fn pick(&self, test: impl Fn(&str) -> bool) -> Option<&str> {
        let local = self.scope.get(&self.local);
        local.into_iter().chain(&self.scope).map(String::as_str).find(|name| test(name))
    }
}

fn read_failure(error: Error) -> Failure {
    match error {
        Error::Consul(error) => acl_failure(error),
        other => cli::read_failure(other),
    }
}
