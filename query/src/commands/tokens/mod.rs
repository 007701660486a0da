//! `grant` and `revoke`: a policy and a token for each host. Salt's runners of those names run them.

mod acl;
mod grant;
mod holdings;
mod needs;
mod places;
mod revoke;

use std::collections::BTreeMap;
use std::io;

use acl::{Acl, Mode};
use consul_mine_cli::{Failure, Kind, json_pretty, print};
use consul_mine_client::Error;
use consul_mine_layout::HostId;
use consul_mine_read::Mine;
use grant::{Host, Outcome};
use needs::{Needs, Told};
use places::Places;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::cli::Context;

const MAX_INPUT_BYTES: usize = 1 << 30;
/// Consul puts writes that come together into one entry of its log.
const HOSTS_AT_ONCE: usize = 16;
/// How often a run starts from a new listing, because Consul was not as the last one said.
const TRIES: u32 = 7;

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
        /// Read no hosts, and give the Salt master its token, which has a keeper's rules
        #[arg(long, conflicts_with = "update_only")]
        master: bool,
        /// Read no hosts, and list those that have a policy. Prints no secret
        #[arg(long, conflicts_with_all = ["master", "rotate", "retire", "update_only", "test"])]
        list: bool,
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
    /// The Salt extension of version 0.2 sends these two.
    #[serde(default, rename = "fleet")]
    _fleet: IgnoredAny,
    #[serde(default, rename = "nodes")]
    _nodes: IgnoredAny,
}

#[derive(Serialize)]
struct Listed<'a> {
    accessor: Option<&'a str>,
    datacenter: Option<&'a str>,
    old_tokens: usize,
    /// Its token writes in every datacenter, or reads in only one.
    outdated: bool,
}

pub async fn run(command: Command, context: &Context) -> Result<(), Failure> {
    let acl = |test| Acl::new(&context.mine, test);
    match command {
        Command::Grant { list: true, .. } => list(&acl(true)).await,
        Command::Grant { master: true, mode, test, .. } => show(&grant::master(&acl(test), mode).await?),
        Command::Grant { mode, test, .. } => grant(context, &acl(test), read_input()?, mode).await,
        Command::Revoke { ids, test } => show(&revoke::hosts(&acl(test), &ids.into_iter().collect()).await?),
    }
}

fn read_input() -> Result<Input, Failure> {
    let bad = |cause: String| Failure::usage(format!("cannot read the hosts from standard input: {cause}"));
    let text =
        consul_mine_text::read_text(io::stdin(), MAX_INPUT_BYTES).map_err(|error| bad(error.to_string()))?;
    serde_json::from_str(&text).map_err(|error| bad(error.to_string()))
}

async fn grant(context: &Context, acl: &Acl<'_>, input: Input, mode: Mode) -> Result<(), Failure> {
    let secrets = context.config.secret_names();
    let (mut hosts, mut outcomes) = (BTreeMap::new(), BTreeMap::new());
    for (id, told) in input.hosts {
        match serde_json::from_str::<Told>(told.get()) {
            Ok(told) => {
                let datacenter = told.datacenter.clone();
                hosts.insert(id, Host { needs: Needs::of(told, &acl.mine.prefix, &secrets), datacenter });
            }
            Err(error) => {
                outcomes.insert(
                    id,
                    Outcome::Refused { refused: format!("what it reports is unreadable: {error}") },
                );
            }
        }
    }
    outcomes.extend(grant::hosts(acl, hosts, mode).await?);
    show(&outcomes)?;
    match outcomes.values().filter(|outcome| matches!(outcome, Outcome::Refused { .. })).count() {
        0 => Ok(()),
        count => Err(Failure::new(Kind::No, format!("{count} of {} host(s) were refused", outcomes.len()))),
    }
}

async fn list(acl: &Acl<'_>) -> Result<(), Failure> {
    let holdings = acl.list().await.map_err(acl_failure)?;
    let places = Places::new(acl.mine).await?;
    let reader = holdings.named(&holdings::reader_policy_name(&acl.mine.prefix));
    let reader = reader.map_or("", |holding| &holding.policy.id);
    let mut listed = BTreeMap::new();
    for id in holdings.hosts() {
        let rank = |own: &&holdings::Holding| {
            let last = own.tokens.last().map(|token| token.generation);
            (own.datacenter() == Some(&places.local), own.datacenter().is_some(), last)
        };
        let Some(holding) = places.in_scope(&holdings, id).max_by_key(rank) else { continue };
        let host = Listed {
            accessor: holding.tokens.last().map(|token| token.info.accessor.as_str()),
            datacenter: holding.datacenter(),
            old_tokens: holding.tokens.len().saturating_sub(1),
            outdated: holding.datacenter().is_none() || holding.tokens_without(reader).next().is_some(),
        };
        listed.insert(id, host);
    }
    show(&listed)
}

/// Whether a host has a token from `grant`. `None` if the mine has no such tokens, or the caller may not list them.
pub async fn has_granted_token(mine: &Mine, id: &HostId) -> Option<bool> {
    let holdings = Acl::new(mine, true).list().await.ok()?;
    let is_in_use = holdings.hosts().next().is_some()
        || holdings.named(&holdings::reader_policy_name(&mine.prefix)).is_some();
    is_in_use.then(|| holdings.of(id).any(|own| !own.tokens.is_empty()))
}

fn show(value: &impl Serialize) -> Result<(), Failure> {
    print(&json_pretty(value)).map(drop)
}

fn acl_failure(error: Error) -> Failure {
    match error {
        Error::Denied { .. } => Failure::new(Kind::Denied, format!("{error}. {NEEDED_RIGHTS}")),
        other => other.into(),
    }
}

const NEEDED_RIGHTS: &str = "Consul's ACLs have to be on, and this token (consul_mine:acl_token in Salt) needs \
    `acl = \"write\"`, and to read the mine";
