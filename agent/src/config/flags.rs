//! The flags that `run`, `check` and `policy host` share.

use std::path::PathBuf;
use std::time::Duration;

use consul_mine_layout::HostId;
use serde_json::Value;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
    /// The agent's config [default: /etc/consul-mine/agent.yaml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The id to publish under [default: the Salt minion's, else the host's name]
    #[arg(long)]
    pub id: Option<HostId>,

    /// A YAML file of grains; edits take effect by themselves
    #[arg(long, value_name = "FILE")]
    pub grains_file: Option<PathBuf>,

    /// Set a grain, typed as on Salt's command line: role=web, weight=5, 'roles=[web, db]'
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_grain)]
    pub grain: Vec<(String, Value)>,

    /// The session's TTL, from 10s to 24h; a dead host is gone within twice this [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
    pub ttl: Option<Duration>,

    /// Keep this host's copies for --include-down until it is forgotten [default: for about two days]
    #[arg(long)]
    pub remember: bool,

    /// The folder of the Salt minion's config [default: /etc/salt]
    #[arg(long, value_name = "DIR")]
    pub salt_config_dir: Option<PathBuf>,
}

/// A duration within the range that Consul allows for a session.
pub fn parse_ttl(text: &str) -> Result<Duration, String> {
    let ttl = consul_mine_cli::parse_duration(text)?;
    if (Duration::from_secs(10)..=Duration::from_hours(24)).contains(&ttl) {
        Ok(ttl)
    } else {
        Err(format!("Consul takes a TTL from 10s to 24h, not {text}"))
    }
}

pub fn parse_period(text: &str) -> Result<Duration, String> {
    match consul_mine_cli::parse_duration(text)? {
        Duration::ZERO => Err("must be more than zero".into()),
        period => Ok(period),
    }
}

fn parse_grain(text: &str) -> Result<(String, Value), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), typed(value))),
        _ => Err("expected NAME=VALUE, such as role=web".into()),
    }
}

/// Salt reads an argument as YAML, except where that would surprise someone at a shell.
fn typed(text: &str) -> Value {
    let trimmed = text.trim();
    let grouped_digits = text.contains('_') && trimmed.chars().all(|c| c == '_' || c.is_ascii_digit());
    if ["", "---", "...", "|"].contains(&trimmed) || grouped_digits || text.contains(['\t', '\r', '\n']) {
        return text.into();
    }
    match consul_mine_yaml::parse(text) {
        _ if text == "None" => Value::Null,
        Ok(Value::String(_) | Value::Null) if text.contains('#') => text.into(),
        Ok(Value::Object(_)) if !text.starts_with('{') => text.into(),
        Ok(Value::Array(_)) if !text.starts_with('[') => text.into(),
        Ok(value) => value,
        Err(_) => text.into(),
    }
}
