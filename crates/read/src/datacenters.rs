//! Which datacenters a query reads, and one answer from theirs. No I/O.

use std::collections::BTreeSet;
use std::str::FromStr;

use consul_mine_layout::{HostId, State};
use serde::Deserialize;

use crate::answer::{Found, Host, Unjudged, Warning, Why};
use crate::error::Error;

/// Reads as `all`, as names with commas between them, or as a list of names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub enum Datacenters {
    /// That of the Consul agent which is asked.
    #[default]
    Local,
    Named(BTreeSet<String>),
    All,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "the name of a datacenter, a list of names, or `all`")]
enum Written {
    Text(String),
    List(Vec<String>),
}

impl TryFrom<Written> for Datacenters {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        match written {
            Written::Text(text) => text.parse(),
            Written::List(names) => names.join(",").parse(),
        }
    }
}

impl FromStr for Datacenters {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Consul puts the name of its own datacenter in lower case.
        let names: BTreeSet<_> = text.split(',').map(|name| name.trim().to_lowercase()).collect();
        let is_name = |name: &&String| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if let Some(name) = names.iter().find(|name| !is_name(name)) {
            return Err(format!("{name:?} is no name of a datacenter; use letters, digits, `-` and `_`"));
        }
        Ok(if names.contains("all") { Self::All } else { Self::Named(names) })
    }
}

/// Joins the answers of datacenters, each of which comes with its name.
pub fn merge(answers: Vec<(String, Result<Found, Error>)>, allow_partial: bool) -> Result<Found, Error> {
    let may_leave_out = allow_partial && answers.iter().any(|(_, answer)| answer.is_ok());
    let mut all = Found::default();
    for (name, answer) in answers {
        match answer {
            Ok(found) => all.append(found),
            Err(error) if may_leave_out && error.is_outage() => {
                all.warnings.push(Warning::DatacenterLeftOut { name, cause: error.to_string() });
            }
            Err(cause @ (Error::Consul(_) | Error::Late { .. })) => {
                return Err(Error::Datacenter { name, cause: Box::new(cause) });
            }
            Err(error) => return Err(error),
        }
    }
    all.hosts.sort_by(|left, right| left.0.cmp(&right.0).then_with(|| claim(&right.1).cmp(&claim(&left.1))));
    let mut is_twice = |(id, host): &mut (HostId, Host), (kept_id, kept): &mut (HostId, Host)| {
        if id == kept_id && claim(host) == claim(kept) && claim(kept) != Claim::Evicted {
            let names = [kept, host].map(|host| host.datacenter.as_deref().cloned().unwrap_or_default());
            all.unjudged.push(Unjudged { id: id.clone(), why: Why::TwoDatacenters(names) });
        }
        id == kept_id
    };
    all.hosts.dedup_by(&mut is_twice);
    Ok(all.sorted())
}

/// Of two datacenters that know an id, the one with the greater claim has the host.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Evicted,
    Remembered,
    Live,
}

fn claim(host: &Host) -> Claim {
    match &host.details {
        _ if host.session.is_some() => Claim::Live,
        Some(details) if details.presence.state == State::Evicted => Claim::Evicted,
        _ => Claim::Remembered,
    }
}
