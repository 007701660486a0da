//! `grant` and `revoke`: a policy and a token for each host. Salt's runners of those names run them.

mod grant;
mod holdings;
mod needs;
mod nodes;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use consul_mine_cli::{Failure, Kind, json_pretty, print};
use consul_mine_client::Error;
use consul_mine_layout::HostId;
use consul_mine_read::{Json, KeepGrains, Mine, Query, States, Want};
use consul_mine_target::{Nodegroups, Target};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use grant::{Granter, Mode, Outcome};
use holdings::Holding;
use needs::Needs;
use nodes::Nodes;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cli::{Context, read_failure};

const MAX_INPUT_BYTES: usize = 1 << 30;
/// Consul puts writes that come together into one entry of its log.
const HOSTS_AT_ONCE: usize = 8;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// For `salt-run consul_mine.grant`: give each host on standard input a policy and a token, and print them
    #[command(
        after_help = "Example:\n  echo '{\"hosts\": {\"web1\": {\"functions\": [\"disk.usage\"]}}}' | consul-mine grant"
    )]
    Grant {
        #[command(flatten)]
        mode: Mode,
        /// Say what would change, and change nothing
        #[arg(long)]
        test: bool,
    },
    /// Delete the policies and tokens that `grant` made for hosts
    Revoke {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<HostId>,
        /// Say what would change, and change nothing
        #[arg(long)]
        test: bool,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    /// Each is read by itself, so that what one host says costs no other its token.
    hosts: BTreeMap<HostId, Box<RawValue>>,
    /// The other hosts that may have a claim to a node.
    #[serde(default)]
    fleet: BTreeSet<HostId>,
    #[serde(default)]
    nodes: BTreeMap<HostId, String>,
}

pub async fn run(command: Command, context: &Context) -> Result<(), Failure> {
    match command {
        Command::Grant { mode, test } => grant(context, read_input()?, mode, test).await,
        Command::Revoke { ids, test } => revoke(&context.mine, &ids, test).await,
    }
}

fn read_input() -> Result<Input, Failure> {
    let bad = |cause: String| Failure::usage(format!("cannot read the hosts from standard input: {cause}"));
    let text =
        consul_mine_text::read_text(io::stdin(), MAX_INPUT_BYTES).map_err(|error| bad(error.to_string()))?;
    serde_json::from_str(&text).map_err(|error| bad(error.to_string()))
}

async fn grant(context: &Context, mut input: Input, mode: Mode, test: bool) -> Result<(), Failure> {
    let mine = &context.mine;
    let holdings = list_holdings(mine).await?;
    input.fleet.extend(input.hosts.keys().cloned());
    let mut nodes = Nodes::new(catalog(mine).await?, input.nodes, &input.fleet);
    for (id, holding) in &holdings {
        nodes.add_user(&holding.node, id);
    }

    let secrets = context.config.secret_names();
    let (mut outcomes, mut accepted) = (BTreeMap::new(), BTreeMap::new());
    for (id, told) in input.hosts {
        if mode.update_only && !holdings.contains_key(&id) {
            continue;
        }
        let told = serde_json::from_str(told.get())
            .map_err(|error| format!("what it reports is unreadable: {error}"));
        match nodes.of(&id).and_then(|node| Ok((node, Needs::of(told?, &mine.prefix, &secrets)))) {
            Ok(host) => _ = accepted.insert(id, host),
            Err(refused) => _ = outcomes.insert(id, Outcome::Refused { refused }),
        }
    }
    add_published(context, &mut accepted).await?;

    let granter = Granter { client: &mine.client, prefix: &mine.prefix, mode, test };
    let grants = stream::iter(accepted).map(async |(id, (node, needs))| {
        granter.grant(&id, node, needs, holdings.get(&id)).await.map(|outcome| (id, outcome))
    });
    outcomes.extend(grants.buffered(HOSTS_AT_ONCE).try_collect::<Vec<_>>().await.map_err(acl_failure)?);

    print(&json_pretty(&outcomes))?;
    match outcomes.values().filter(|outcome| matches!(outcome, Outcome::Refused { .. })).count() {
        0 => Ok(()),
        count => Err(Failure::new(Kind::No, format!("{count} of {} host(s) were refused", outcomes.len()))),
    }
}

/// A host's record names the functions that its token may not write, and its grains give its index keys.
async fn add_published(
    context: &Context,
    hosts: &mut BTreeMap<HostId, (String, Needs)>,
) -> Result<(), Failure> {
    let ids: Vec<_> = hosts.keys().map(HostId::as_str).collect();
    let (kind, text) = if ids.is_empty() {
        return Ok(());
    } else if ids.iter().any(|id| id.contains(',')) {
        (consul_mine_target::Kind::Glob, "*".to_owned())
    } else {
        (consul_mine_target::Kind::List, ids.join(","))
    };
    let want = Want { grains: KeepGrains::All, records: true, ..Want::default() };
    let query = Query::new(Target::parse(kind, &text, &Nodegroups::default())?, want);
    for (id, host) in context.read(&Query { states: States::IncludeDown, ..query }).await?.hosts {
        let Some((_, needs)) = hosts.get_mut(&id) else { continue };
        needs.add_functions(host.functions().into_iter().flat_map(BTreeMap::keys).cloned());
        if let Some(Value::Object(grains)) = host.grains.as_ref().map(Json::parse) {
            needs.add_grains(&grains, host.withheld_grains());
        }
    }
    Ok(())
}

async fn catalog(mine: &Mine) -> Result<Vec<String>, Failure> {
    let mines = mine.each_datacenter().await.map_err(read_failure)?;
    let names =
        try_join_all(mines.iter().map(|mine| mine.client.node_names())).await.map_err(acl_failure)?.concat();
    // A catalog has its servers at least.
    if names.is_empty() {
        return Err(acl_failure(Error::Denied {
            what: "listing the nodes".into(),
            text: "it sees none".into(),
        }));
    }
    Ok(names)
}

/// Prints whether each host had anything to delete.
async fn revoke(mine: &Mine, ids: &[HostId], test: bool) -> Result<(), Failure> {
    let holdings = list_holdings(mine).await?;
    let ids: BTreeSet<_> = ids.iter().collect();
    if !test {
        for holding in ids.iter().filter_map(|id| holdings.get(*id)) {
            // The policy last, since it is how a second run finds the tokens.
            for token in &holding.tokens {
                mine.client.delete_token(&token.accessor).await.map_err(acl_failure)?;
            }
            mine.client.delete_policy(&holding.policy.id).await.map_err(acl_failure)?;
        }
    }
    let revoked: BTreeMap<_, _> = ids.into_iter().map(|id| (id, holdings.contains_key(id))).collect();
    print(&json_pretty(&revoked)).map(drop)
}

async fn list_holdings(mine: &Mine) -> Result<BTreeMap<HostId, Holding>, Failure> {
    let listed = mine.patiently(|| async { Ok(holdings::list(&mine.client, &mine.prefix).await?) }).await;
    listed.map_err(|error| match error {
        consul_mine_read::Error::Consul(error) => acl_failure(error),
        other => read_failure(other),
    })
}

fn acl_failure(error: Error) -> Failure {
    match error {
        Error::Denied { .. } => Failure::new(
            Kind::Denied,
            format!(
                "{error}. Consul's ACLs have to be on, and this token (consul_mine:acl_token in Salt) needs \
                 `acl = \"write\"`, and to read the nodes and the mine"
            ),
        ),
        other => other.into(),
    }
}
