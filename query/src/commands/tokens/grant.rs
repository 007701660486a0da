//! Gives hosts, and the master, their policies and tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use consul_mine_cli::Failure;
use consul_mine_client::{Backoff, Error, Policy};
use consul_mine_layout::{HostId, policy};
use consul_mine_read::{KeepGrains, Want};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::time::sleep;

use super::acl::{Acl, Granted, Mode};
use super::holdings::{self, Holding, Holdings};
use super::needs::Needs;
use super::places::Places;
use super::{HOSTS_AT_ONCE, TRIES, acl_failure};

/// One host of a run.
pub struct Host {
    pub needs: Needs,
    /// As the caller says, if it does.
    pub datacenter: Option<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Granted(Granted),
    Refused { refused: String },
}

struct Job {
    id: HostId,
    needs: Needs,
    datacenter: String,
    outcome: Outcome,
    is_done: bool,
}

struct Run<'a> {
    acl: &'a Acl<'a>,
    places: &'a Places,
    mode: Mode,
}

pub async fn hosts(
    acl: &Acl<'_>,
    mut hosts: BTreeMap<HostId, Host>,
    mode: Mode,
) -> Result<BTreeMap<HostId, Outcome>, Failure> {
    let holdings = acl.list().await.map_err(acl_failure)?;
    let mut places = Places::new(acl.mine).await?;
    if mode.update_only {
        hosts.retain(|id, _| places.in_scope(&holdings, id).next().is_some());
    }
    places.find_namesakes(acl.mine, &holdings, hosts.keys()).await?;
    let mut jobs = plan(acl, &mut places, &holdings, hosts).await?;
    Run { acl, places: &places, mode }.finish(&mut jobs, holdings).await.map_err(acl_failure)?;
    Ok(jobs.into_iter().map(|job| (job.id, job.outcome)).collect())
}

/// Finds each host's datacenter, and adds what it has published there: its record names the functions that its
/// token may not write, and its grains give its index keys.
async fn plan(
    acl: &Acl<'_>,
    places: &mut Places,
    holdings: &Holdings,
    hosts: BTreeMap<HostId, Host>,
) -> Result<Vec<Job>, Failure> {
    let want = Want { grains: KeepGrains::All, records: true, ..Want::default() };
    let found = places.read_scope(acl.mine, &hosts.keys().collect::<Vec<_>>(), want).await?;
    let nodes = nodes(acl, places).await?;
    let mut jobs = Vec::new();
    for (id, Host { mut needs, datacenter }) in hosts {
        let (name, label) =
            (id.as_str().to_lowercase(), id.as_str().split('.').next().unwrap_or_default().to_lowercase());
        let has_node = |node: &str| places.pick(|own| nodes.contains(&(own.to_owned(), node.to_owned())));
        let guess = || {
            let by_policy = || places.pick(|name| holdings.of(&id).any(|own| own.datacenter() == Some(name)));
            let guess = places
                .publishing(&id)
                .or_else(by_policy)
                .or_else(|| has_node(&name))
                .or_else(|| has_node(&label));
            guess.or_else(|| places.pick(|_| true)).unwrap_or_default().to_owned()
        };
        let datacenter = datacenter.map_or_else(guess, |name| name.to_lowercase());
        if let Some(host) = found.get(&datacenter).and_then(|found| found.host(id.as_str())) {
            needs.add_functions(host.functions().into_iter().flat_map(BTreeMap::keys).cloned());
            if let Some(grains) = host.parse_grains() {
                needs.add_grains(&grains, host.withheld_grains());
            }
        }
        let outcome = if places.scope.contains(&datacenter) {
            Outcome::Granted(Granted::default())
        } else {
            let refused = format!(
                "it is in the datacenter {datacenter:?}. Name that in --datacenter (consul_mine:datacenter in Salt)"
            );
            Outcome::Refused { refused }
        };
        jobs.push(Job { id, needs, datacenter, outcome, is_done: false });
    }
    Ok(jobs)
}

/// Each datacenter with each of its nodes, where there is a choice. They are only a clue, so a part will do.
async fn nodes(acl: &Acl<'_>, places: &Places) -> Result<BTreeSet<(String, String)>, Failure> {
    let mut nodes = BTreeSet::new();
    for datacenter in places.scope.iter().filter(|_| places.scope.len() > 1) {
        let names = acl.call(async |client| client.in_datacenter(datacenter).node_names().await).await?;
        nodes.extend(names.iter().map(|name| (datacenter.clone(), name.to_lowercase())));
    }
    Ok(nodes)
}

impl Run<'_> {
    /// A host whose policy another run has just made or deleted is done again, from a new listing.
    async fn finish(&self, jobs: &mut [Job], mut holdings: Holdings) -> Result<(), Error> {
        let mut tries = Tries::new();
        while let Err(error) = self.try_all(jobs, &holdings).await {
            holdings = tries.again(self.acl, error).await?;
        }
        let grants = jobs.iter_mut().filter_map(|job| match &mut job.outcome {
            Outcome::Granted(granted) => Some(granted),
            Outcome::Refused { .. } => None,
        });
        let grants: Vec<_> = grants.collect();
        if self.mode.retire {
            check_retired(self.acl, &grants).await?;
        }
        self.acl.settle(grants).await
    }

    async fn try_all(&self, jobs: &mut [Job], holdings: &Holdings) -> Result<(), Error> {
        if jobs.is_empty() {
            return Ok(());
        }
        let reader = self.reader_policy(holdings).await?;
        let tries = stream::iter(jobs.iter_mut().filter(|job| !job.is_done)).map(async |job| {
            match self.try_one(job, holdings, &reader.id).await {
                Err(error) if error.is_acl_conflict() => Ok(Some(error)),
                outcome => outcome.inspect(|()| job.is_done = true).map(|()| None),
            }
        });
        let conflicts: Vec<_> = tries.buffer_unordered(HOSTS_AT_ONCE).try_collect().await?;
        conflicts.into_iter().flatten().next().map_or(Ok(()), Err)
    }

    async fn reader_policy(&self, holdings: &Holdings) -> Result<Policy, Error> {
        let prefix = &self.acl.mine.prefix;
        let name = holdings::reader_policy_name(prefix);
        let old = self.acl.policy(holdings.named(&name)).await?;
        let description = format!("consul-mine: read {} in every datacenter", prefix.root());
        let new = Policy { name, description, rules: policy::reader(prefix), ..Policy::default() };
        self.acl.save(&old, new, &mut Granted::default()).await
    }

    async fn try_one(&self, job: &mut Job, holdings: &Holdings, reader: &str) -> Result<(), Error> {
        let Job { id, needs, datacenter, outcome, .. } = job;
        let Outcome::Granted(granted) = outcome else { return Ok(()) };
        let (acl, prefix) = (self.acl, &self.acl.mine.prefix);
        let Choice { own, shared, is_confined } = self.choose(id, datacenter, holdings);
        if own.is_none() && self.mode.update_only {
            return Ok(());
        }

        let old = acl.policy(own).await?;
        let client_node = own.or(shared).and_then(|holding| holding.client_node.as_deref());
        let rules = match needs.clone().rules(prefix, id, client_node, &old.rules) {
            Ok(rules) => rules,
            Err(refused) => {
                *outcome = Outcome::Refused { refused };
                return Ok(());
            }
        };
        // Before the policy is confined, so that the tokens read in every datacenter all along.
        for token in own.into_iter().flat_map(|own| own.tokens_without(reader)).filter(|_| is_confined) {
            acl.unless_testing(async |client| client.link_policy(&token.info.accessor, reader).await).await?;
            granted.note("policy updated");
        }
        let new = Policy {
            id: String::new(),
            name: own
                .map_or_else(|| holdings::host_policy_name(prefix, id, datacenter), |_| old.name.clone()),
            description: holdings::host_policy_description(id, client_node),
            rules,
            datacenters: if is_confined { vec![datacenter.clone()] } else { old.datacenters.clone() },
        };
        let policy = acl.save(&old, new, granted).await?;
        granted.datacenter = Some(datacenter.clone());
        acl.issue(&policy, Some(reader), own, self.mode, granted).await?;

        match shared {
            Some(shared) if self.mode.retire && !self.places.is_unsure => {
                super::revoke::give_up(acl, shared, self.places.sharing(id, shared)).await?;
                granted.note("old tokens deleted");
            }
            Some(shared) => granted.old_tokens += shared.tokens.len(),
            None => {}
        }
        Ok(())
    }

    fn choose<'h>(&self, id: &HostId, datacenter: &str, holdings: &'h Holdings) -> Choice<'h> {
        let own = holdings.named(&holdings::host_policy_name(&self.acl.mine.prefix, id, datacenter));
        let is_own = |holding: &Holding| own.is_some_and(|own| own.policy.id == holding.policy.id);
        let older = holdings.of(id).find(|holding| holding.counts_in(datacenter) && !is_own(holding));
        let (None, Some(older)) = (own, older) else {
            return Choice { own, shared: older, is_confined: true };
        };
        let is_shared = !self.places.sharing(id, older).is_empty();
        if is_shared && !self.mode.update_only {
            return Choice { own: None, shared: Some(older), is_confined: true };
        }
        let is_confined = older.datacenter().is_some() || !(is_shared || self.places.is_unsure);
        Choice { own: Some(older), shared: None, is_confined }
    }
}

/// Which of an id's policies is a host's.
struct Choice<'h> {
    own: Option<&'h Holding>,
    /// A policy for all datacenters that a namesake in another one uses too. Its tokens count as old ones.
    shared: Option<&'h Holding>,
    /// Whether `own` is to count only in the host's datacenter. Not while that might lock a namesake out.
    is_confined: bool,
}

/// One token for the masters of a datacenter. It has a keeper's rules everywhere, since their hosts may be anywhere.
pub async fn master(acl: &Acl<'_>, mode: Mode) -> Result<Granted, Failure> {
    let mut holdings = acl.list().await.map_err(acl_failure)?;
    let (prefix, local) = (&acl.mine.prefix, Places::new(acl.mine).await?.local);
    let wanted = Policy {
        name: holdings::master_policy_name(prefix, &local),
        description: format!("consul-mine: the Salt masters of {local} read and keep {}", prefix.root()),
        rules: policy::keeper(prefix),
        ..Policy::default()
    };
    let try_once = async |holdings: &Holdings, granted: &mut Granted| {
        let holding = holdings.named(&wanted.name);
        let policy = acl.save(&acl.policy(holding).await?, wanted.clone(), granted).await?;
        acl.issue(&policy, None, holding, mode, granted).await
    };
    let (mut granted, mut tries) = (Granted::default(), Tries::new());
    while let Err(error) = try_once(&holdings, &mut granted).await {
        holdings = tries.again(acl, error).await.map_err(acl_failure)?;
    }
    if mode.retire {
        check_retired(acl, &[&mut granted]).await.map_err(acl_failure)?;
    }
    acl.settle(vec![&mut granted]).await.map_err(acl_failure)?;
    Ok(granted)
}

/// Consul answers a delete by a caller whom it no longer knows as it answers one of a missing token. A listing
/// fails for such a caller.
async fn check_retired(acl: &Acl<'_>, grants: &[&mut Granted]) -> Result<(), Error> {
    if grants.iter().any(|granted| granted.changes.contains(&"old tokens deleted")) {
        acl.list().await?;
    }
    Ok(())
}

struct Tries {
    left: u32,
    backoff: Backoff,
}

impl Tries {
    fn new() -> Self {
        Self { left: TRIES, backoff: Backoff::new(Duration::from_secs(2)) }
    }

    /// A new listing, if the error came of an outdated one. Other datacenters list a change a moment late.
    async fn again(&mut self, acl: &Acl<'_>, error: Error) -> Result<Holdings, Error> {
        self.left -= 1;
        if self.left == 0 || !error.is_acl_conflict() {
            return Err(error);
        }
        sleep(self.backoff.next(fastrand::f64())).await;
        acl.list().await
    }
}
