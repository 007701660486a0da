//! A host of which it cannot be told whether it belongs in an answer.

use std::fmt::{self, Display};

use consul_mine_layout::HostId;
use consul_mine_target::Runaway;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unjudged {
    pub id: HostId,
    pub why: Why,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    /// The answer turns on a grain that the host keeps out of Consul.
    Withheld {
        path: String,
    },
    Runaway(Runaway),
    TwoDatacenters([String; 2]),
}

impl Display for Unjudged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = &self.id;
        match &self.why {
            Why::Withheld { path } => {
                write!(f, "{id} keeps its grain `{path}` out of Consul. {}", how_to_publish(path))
            }
            Why::Runaway(runaway) => write!(f, "{id} cannot be matched: {runaway}"),
            Why::TwoDatacenters([one, other]) => {
                write!(f, "the id {id} is in two datacenters, {one} and {other}")
            }
        }
    }
}

pub fn how_to_publish(path: &str) -> String {
    let is_plain = path.starts_with(|c: char| c.is_ascii_alphabetic())
        && path.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !["true", "false", "yes", "no", "on", "off", "null"].contains(&path.to_lowercase().as_str());
    let item = if is_plain { path.to_owned() } else { serde_json::Value::from(path).to_string() };
    format!(
        "If it is no secret, add `public_grains: [{item}]` under `consul_mine:` in the minion's config or pillar, \
         or to its agent.yaml"
    )
}
