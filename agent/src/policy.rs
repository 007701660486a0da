//! `policy`: the Consul ACL rules that each kind of token needs.

use std::collections::BTreeSet;
use std::path::Path;

use consul_mine_cli::{ConnectionFlags, Failure, print, printable};
use consul_mine_layout::{Column, FunctionName, Prefix};
use serde_json::Value;

use crate::host::Host;
use crate::{collect, config, gather};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Whose rules to print [default: all three, to choose from]
    role: Option<Role>,

    /// For `host`: the Consul node that holds its session [default: session_node, or the host's name]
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
}

pub fn run(flags: &Flags, connection: &ConnectionFlags, state_dir: &Path) -> Result<(), Failure> {
    let prefix = connection.prefix(config::load(&flags.config).map_err(Failure::usage)?.prefix.as_ref());
    let mut parts = Vec::new();
    if flags.role.is_none() {
        parts.push(
            "# Three separate policies. `policy reader`, `policy fleet` or `policy host` prints one.\n"
                .to_owned(),
        );
    }
    for role in flags.role.map_or(vec![Role::Reader, Role::Fleet, Role::Host], |role| vec![role]) {
        parts.push(match role {
            // `list` is `read` and more: with enable_key_list_policy, Consul asks for it.
            Role::Reader => {
                "# A reader of the mine.\n".to_owned() + &rule("key_prefix", &prefix.root(), "list")
            }
            Role::Fleet => {
                let keys = rule("key_prefix", &prefix.root(), "write");
                format!("# A token that all agents share.\n{keys}{}", rule("session_prefix", "", "write"))
            }
            Role::Host => host_rules(&gather::load_host(&flags.config, state_dir)?, &prefix, flags),
        });
    }
    print(&parts.join("\n")).map(drop)
}

/// Consul's rules have no wildcard in the middle of a key, so each key is named.
fn host_rules(host: &Host, prefix: &Prefix, flags: &Flags) -> String {
    let id = &host.config().id;
    let node =
        flags.node.clone().or(host.config().session_node.clone()).unwrap_or_else(collect::hostname::short);
    let mut columns = BTreeSet::from([Column::Hosts, Column::Grains, Column::Unindexed]);
    columns.extend(host.desired().index().cloned());
    for name in host.functions.names().chain(&flags.function) {
        columns.extend([Column::Data(name.clone()), Column::Restricted(name.clone())]);
    }
    let keys: String = columns.iter().map(|column| rule("key", &prefix.key(column, id), "write")).collect();
    format!("# The agent of {}.\n{}{keys}", printable(id.as_str()), rule("session", &node, "write"))
}

fn rule(resource: &str, name: &str, policy: &str) -> String {
    format!("{resource} {} {{ policy = \"{policy}\" }}\n", Value::from(name))
}
