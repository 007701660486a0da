//! The flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use consul_mine_cli::parse_duration;
use consul_mine_read::{Datacenters, States};

use super::target::{TargetArgs, TypeWord};
use crate::output::Form;

#[derive(Debug, clap::Args)]
pub struct Common {
    /// The form of the output [default: json; table for `explain` and `doctor`]
    #[arg(long, global = true, value_name = "FORM")]
    pub out: Option<Form>,

    /// Fail with fewer hosts than this. With 0, an empty answer is a success [default: 1]. A watch keeps its
    /// last answer instead, and by default lets a drain or an eviction empty it
    #[arg(long, global = true, value_name = "N")]
    pub min_hosts: Option<usize>,

    /// How long Consul has to answer
    #[arg(long, global = true, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub timeout: Duration,

    /// Accept an answer up to this old, so that one comes even without a leader
    #[arg(long, global = true, value_name = "AGE", value_parser = parse_duration)]
    pub stale: Option<Duration>,

    /// The datacenters to read, with commas between, or `all` [default: the local one]
    #[arg(long, global = true, value_name = "NAME")]
    pub datacenter: Option<Datacenters>,

    /// Leave out a datacenter that cannot be reached, with a warning, rather than fail
    #[arg(long, global = true, value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub allow_partial: Option<bool>,

    /// The config [default: /etc/consul-mine/query.yaml, if it exists]
    #[arg(long, global = true, value_name = "FILE", env = "CONSUL_MINE_CONFIG", hide_env_values = true)]
    pub config: Option<PathBuf>,

    /// Take more nodegroups from this file, such as a Salt master's config
    #[arg(long, global = true, value_name = "FILE")]
    pub nodegroups: Option<PathBuf>,
}

// The question of `get` and `watch`. A doc comment here would become their help.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Get {
    #[command(flatten)]
    pub target: TargetArgs,
    /// A function, or several with commas between
    #[arg(value_name = "FUNCTION")]
    pub functions: String,
    #[command(flatten)]
    pub type_word: TypeWord,
    #[command(flatten)]
    pub down: IncludeDown,
    /// Give only this part of each value, such as eth0:inet:0:address
    #[arg(long, value_name = "PATH", allow_negative_numbers = true)]
    pub field: Option<String>,
    /// Give one address of each host: that of its default route, or else the first
    #[arg(long)]
    pub address: bool,
    /// Leave out hosts whose value is [], {}, "" or null, so that they do not count for --min-hosts
    #[arg(long)]
    pub skip_empty: bool,
    /// Fail if the function is failing, or has yet to run, on a host that matches
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub export: Export,
}

// What `get` has and `watch` has not.
#[derive(Debug, Default, clap::Args)]
pub struct Demands {
    /// Fail unless every host that matches has every function
    #[arg(long)]
    pub require_all: bool,
    /// Add to --out report what the Salt extension needs to ask the master for the rest
    #[arg(long, hide = true)]
    pub for_salt: bool,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct IncludeDown {
    /// Take in hosts that are drained or unready, and those that are remembered while stopped or down
    #[arg(long)]
    include_down: bool,
}

impl IncludeDown {
    pub fn states(self) -> States {
        if self.include_down { States::IncludeDown } else { States::Up }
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
