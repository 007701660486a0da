//! How a minion comes by its id.

use std::net::Ipv4Addr;

use consul_mine_layout::HostId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct IdRules {
    /// From `id`, or else from the `minion_id` file.
    pub given: Option<String>,
    pub append_domain: Option<String>,
    pub lowercase: bool,
    /// True, or the domain to take off.
    pub remove_domain: Value,
}

impl IdRules {
    pub fn resolve(&self, chosen: &str) -> Result<HostId, String> {
        let id = self.with_domain(self.given.clone().unwrap_or_else(|| self.shorten(chosen)));
        if id.contains("sdb://") {
            return Err(format!(
                "the minion's id is {id}, and only Salt can resolve an sdb address; set `id` in agent.yaml"
            ));
        }
        id.parse().map_err(|error| format!("{error}"))
    }

    /// Applies the options that only touch an id which the minion chose itself.
    fn shorten(&self, name: &str) -> String {
        let mut name = if self.lowercase { name.to_lowercase() } else { name.to_owned() };
        let end = match &self.remove_domain {
            Value::Bool(true) => name.find('.'),
            Value::String(domain) => {
                let ending = format!(".{}", domain.to_ascii_lowercase());
                name.to_ascii_lowercase().strip_suffix(&ending).map(str::len)
            }
            _ => None,
        };
        name.truncate(end.unwrap_or(name.len()));
        name
    }

    fn with_domain(&self, id: String) -> String {
        match &self.append_domain {
            Some(domain)
                if !(id.ends_with(domain) || id.ends_with('.') || id.parse::<Ipv4Addr>().is_ok()) =>
            {
                format!("{id}.{domain}")
            }
            _ => id,
        }
    }
}
