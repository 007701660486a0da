//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use consul_mine_cli::{ConnectionFlags, parse_duration};
use consul_mine_layout::HostId;
use consul_mine_target::Kind;

use crate::output::Form;

const AFTER_HELP: &str = "\
Examples:
  consul-mine get -G role:web network.ip_addrs
  consul-mine get -C 'G@role:db and not db1*' network.ip_addrs --min-hosts 3 --wait 2m
  consul-mine hosts --out table
  consul-mine grains 'web*' os osrelease
  consul-mine watch -G role:web network.ip_addrs --output-file web.json --exec ./reload
  consul-mine explain -G role:web web1

Exit codes:
  0  the answer is on standard output
  1  fewer hosts than --min-hosts; `explain` found no match; `doctor` found a problem
  2  bad usage, target or config
  3  Consul is unreachable, has no leader, or missed --timeout
  4  Consul denied the token";

const GET_EXAMPLES: &str = "\
Examples:
  consul-mine get -G role:web network.ip_addrs --out lines
  consul-mine get -L web1,web2 network.ip_addrs,ssh.host_keys
  consul-mine get '*' network.ip_addrs --out ansible --group-by role,env
  consul-mine get '*' network.ip_addrs --out prometheus --port 9100 --label role";

/// Answers Salt's targets from the live hosts in Consul.
#[derive(Debug, Parser)]
#[command(name = "consul-mine", version, after_help = AFTER_HELP)]
pub struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) common: Common,
    #[command(flatten)]
    pub(crate) connection: ConnectionFlags,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print the hosts' values of a function: {id: value}, or {function: {id: value}} for several
    #[command(after_help = GET_EXAMPLES)]
    Get {
        #[command(flatten)]
        get: Get,
        #[command(flatten)]
        wait: Wait,
    },
    /// List the live hosts. As a table, with their agent versions and functions
    #[command(after_help = "Example:\n  consul-mine hosts -G role:web --out table")]
    Hosts {
        #[command(flatten)]
        target: OptionalTarget,
        #[command(flatten)]
        export: Export,
        #[command(flatten)]
        wait: Wait,
    },
    /// Print the hosts' grains: {id: {grain: value}}
    #[command(after_help = "Example:\n  consul-mine grains 'web*' os cloud:zone")]
    Grains {
        #[command(flatten)]
        target: TargetArgs,
        /// The grains to print, such as os or cloud:zone [default: all]
        #[arg(value_name = "GRAIN")]
        grains: Vec<String>,
        #[command(flatten)]
        export: Export,
        #[command(flatten)]
        wait: Wait,
    },
    /// Print the answer of `get` each time it changes
    #[command(
        after_help = "Example:\n  consul-mine watch -G role:web network.ip_addrs --output-file web.json --exec ./reload"
    )]
    Watch {
        #[command(flatten)]
        get: Get,
        #[command(flatten)]
        flags: Watch,
    },
    /// List what is published, and by how many hosts
    Functions {
        #[command(flatten)]
        target: OptionalTarget,
    },
    /// Show why a host matches a target, or why not
    #[command(after_help = "Example:\n  consul-mine explain -C 'G@role:web and not G@env:dev' web1")]
    Explain {
        #[command(flatten)]
        target: TargetArgs,
        /// The host's id
        id: HostId,
    },
    /// Check the connection, the token and the health of the whole mine
    Doctor,
}

#[derive(Debug, clap::Args)]
pub struct Common {
    /// The form of the output [default: json; table for `explain` and `doctor`]
    #[arg(long, global = true, value_name = "FORM")]
    pub out: Option<Form>,

    /// Fail with fewer hosts than this. With 0, an empty answer is a success
    #[arg(long, global = true, value_name = "N", default_value = "1")]
    pub min_hosts: usize,

    /// How long Consul has to answer
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub timeout: Duration,

    /// Accept an answer up to this old, so that one comes even without a leader
    #[arg(long, global = true, value_name = "AGE", value_parser = parse_duration)]
    pub stale: Option<Duration>,

    /// The config [default: /etc/consul-mine/query.yaml, if it exists]
    #[arg(long, global = true, value_name = "FILE", env = "CONSUL_MINE_CONFIG", hide_env_values = true)]
    pub config: Option<PathBuf>,

    /// Take more nodegroups from this file, such as a Salt master's config
    #[arg(long, global = true, value_name = "FILE")]
    pub nodegroups: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Get {
    #[command(flatten)]
    pub target: TargetArgs,
    /// A function, or several with commas between
    #[arg(value_name = "FUNCTION")]
    pub functions: String,
    #[command(flatten)]
    pub export: Export,
}

#[derive(Debug, clap::Args)]
pub struct TargetArgs {
    #[command(flatten)]
    pub kind: KindFlags,
    /// Which hosts: a glob of ids, unless a flag says otherwise. - reads it from standard input
    #[arg(value_name = "TARGET")]
    pub text: String,
}

#[derive(Debug, clap::Args)]
pub struct OptionalTarget {
    #[command(flatten)]
    pub kind: KindFlags,
    /// Which hosts: a glob of ids, unless a flag says otherwise [default: all]
    #[arg(value_name = "TARGET")]
    pub text: Option<String>,
}

#[derive(Debug, clap::Args)]
#[group(multiple = false)]
pub struct KindFlags {
    /// glob, pcre, list, grain, grain_pcre, ipcidr, compound or nodegroup
    #[arg(long, value_name = "TYPE", help_heading = "Target type")]
    tgt_type: Option<Kind>,
    /// A regular expression on ids
    #[arg(short = 'E', long, help_heading = "Target type")]
    pcre: bool,
    /// Ids with commas between
    #[arg(short = 'L', long, help_heading = "Target type")]
    list: bool,
    /// A grain and a glob: role:web*
    #[arg(short = 'G', long, help_heading = "Target type")]
    grain: bool,
    /// A grain and a regular expression: 'os:(Debian|Ubuntu)'
    #[arg(short = 'P', long, help_heading = "Target type")]
    grain_pcre: bool,
    /// An address or a subnet
    #[arg(short = 'S', long, help_heading = "Target type")]
    ipcidr: bool,
    /// Several joined by and, or and not: 'G@role:web and not web1*'
    #[arg(short = 'C', long, help_heading = "Target type")]
    compound: bool,
    /// The name of a nodegroup
    #[arg(short = 'N', long, help_heading = "Target type")]
    nodegroup: bool,
    #[arg(short = 'I', short_alias = 'J', long, hide = true)]
    pillar: bool,
    #[arg(short = 'R', long, hide = true)]
    range: bool,
}

impl KindFlags {
    pub fn kind(&self) -> Option<Kind> {
        let flags = [
            (self.pcre, Kind::Pcre),
            (self.list, Kind::List),
            (self.grain, Kind::Grain),
            (self.grain_pcre, Kind::GrainPcre),
            (self.ipcidr, Kind::Ipcidr),
            (self.compound, Kind::Compound),
            (self.nodegroup, Kind::Nodegroup),
            (self.pillar, Kind::Pillar),
            (self.range, Kind::Range),
        ];
        flags.into_iter().find_map(|(given, kind)| given.then_some(kind)).or(self.tgt_type)
    }
}

#[derive(Debug, Default, clap::Args)]
pub struct Export {
    /// For --out ansible: grains whose values become groups, such as role_web
    #[arg(long, value_name = "GRAIN", value_delimiter = ',', help_heading = "Other tools")]
    pub group_by: Vec<String>,
    /// For --out prometheus: the port to scrape
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..), help_heading = "Other tools")]
    pub port: Option<u16>,
    /// For --out prometheus: grains that become labels
    #[arg(long, value_name = "GRAIN", value_delimiter = ',', help_heading = "Other tools")]
    pub label: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub struct Wait {
    /// Wait this long for --min-hosts hosts, and through outages, before failing
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub wait: Option<Duration>,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Watch {
    /// Replace this file atomically instead of printing
    #[arg(long, value_name = "FILE")]
    pub output_file: Option<PathBuf>,
    /// Run this shell command after each new answer, which it gets on standard input
    #[arg(long, value_name = "COMMAND")]
    pub exec: Option<String>,
    /// How long an answer has to stay the same before it counts
    #[arg(long, value_name = "DURATION", default_value = "250ms", value_parser = parse_duration)]
    pub settle: Duration,
    /// How long to keep the old answer when most hosts vanish together
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub grace: Duration,
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_consistent() {
        <super::Args as clap::CommandFactory>::command().debug_assert();
    }
}
