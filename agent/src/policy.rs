//! `policy`: the Consul ACL rules that each kind of token needs.

use std::path::Path;

use clap::ValueEnum;
use consul_mine_cli::{ConnectionFlags, Failure, print, printable};
use consul_mine_layout::{FunctionName, Prefix, policy};

use crate::host::Host;
use crate::{config, gather, warn};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Whose rules to print [default: all, to choose from]
    role: Option<Role>,

    /// For `host`: one more Consul node on which it may have sessions [default: session_node]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// For `host`: a name that it will publish later, by `send` or from pillar
    #[arg(long, value_name = "NAME")]
    function: Vec<FunctionName>,

    #[command(flatten)]
    config: config::Flags,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Role {
    /// Reads the whole mine
    Reader,
    /// One token for all agents. Any of them can change any host
    Fleet,
    /// One agent, which can change only its own host
    Host,
    /// The keeper, and the commands that forget and evict hosts
    Keeper,
}

pub async fn run(flags: &Flags, connection: &ConnectionFlags, state_dir: &Path) -> Result<(), Failure> {
    let prefix = match connection.given_prefix() {
        Some(prefix) => prefix.clone(),
        None => config::load(&flags.config).map_err(Failure::usage)?.prefix.unwrap_or_default(),
    };
    let mut parts = Vec::new();
    if flags.role.is_none() {
        parts.push(
            "# Separate policies. `policy ROLE` prints one: reader, fleet, host or keeper.\n".to_owned(),
        );
    }
    for role in flags.role.as_ref().map_or(Role::value_variants(), std::slice::from_ref) {
        parts.push(match role {
            Role::Reader => format!("# A reader of the mine.\n{}", policy::reader(&prefix)),
            Role::Fleet => format!("# A token that all agents share.\n{}", policy::fleet(&prefix)),
            Role::Keeper => format!("# The keeper.\n{}", policy::keeper(&prefix)),
            Role::Host => host_rules(&gather::load_host(&flags.config, state_dir).await?, &prefix, flags),
        });
    }
    print(&parts.join("\n")).map(drop)
}

fn host_rules(host: &Host, prefix: &Prefix, flags: &Flags) -> String {
    let id = host.id();
    if flags.config.id.is_some() && !is_this_machine(host, flags) {
        warn(format!(
            "these rules have the grains and functions of this machine, which is not {id}. Run this on \
             {id}, or use `salt-run consul_mine.grant`"
        ));
    }
    let node = flags.node.clone().or(host.config().session_node.clone());
    let needs = policy::Host {
        id,
        node: node.as_deref(),
        functions: host.names().chain(&host.merged().waiting).chain(&flags.function).cloned().collect(),
        index: host.desired().index().cloned().collect(),
        hints: true,
        service: host.config().ready.as_ref().and_then(|ready| ready.service.as_deref()),
    };
    format!("# The agent of {}.\n{}", printable(id.as_str()), policy::host(prefix, &needs))
}

/// Whether the host has the id that this machine would have without `--id`.
fn is_this_machine(host: &Host, flags: &Flags) -> bool {
    let own_id = || {
        let config = config::load(&config::Flags { id: None, ..flags.config.clone() }).ok()?;
        gather::identify(&config, host.saved(), None, &host.native().names.minion_id).ok()
    };
    own_id().as_ref() == Some(host.id())
}
