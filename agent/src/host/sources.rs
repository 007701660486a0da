//! Which of the sources of functions decides each name.

use std::collections::BTreeMap;

use consul_mine_layout::FunctionName;

use crate::collect::{Call, Secrets};
use crate::config::{Config, Definition};
use crate::publish::Content;
use crate::state::{Failing, Given, Saved, Supply};

/// Published when no config file has `mine_functions`.
pub const DEFAULTS: [&str; 2] = ["test.ping", "network.ip_addrs"];

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The agent makes this call.
    Collected(Call),
    /// Like `Collected`, but it gives way to a sent value.
    Default(Call),
    /// There is nothing to run.
    Fixed { content: Option<Content>, failing: Option<Failing> },
}

impl Source {
    const RESTRICTED: Self = Self::Fixed { content: Some(Content::Restricted), failing: None };

    pub fn call(&self) -> Option<&Call> {
        match self {
            Self::Collected(call) | Self::Default(call) => Some(call),
            Self::Fixed { .. } => None,
        }
    }

    pub fn is_restricted(&self) -> bool {
        matches!(self, Self::Fixed { content: Some(Content::Restricted), .. })
    }

    fn configured(definition: &Definition) -> Self {
        if definition.restricted { Self::RESTRICTED } else { Self::Collected(definition.call.clone()) }
    }

    fn given(given: &Given, secrets: &Secrets) -> Self {
        match given.supply {
            Supply::Collect => Self::Collected(given.call.clone()),
            _ => Self::Fixed { content: content(given, secrets), failing: given.failing.clone() },
        }
    }
}

/// Lowest first: the defaults, the minion's config files, what the minion itself reported, `agent.yaml`.
/// `allow_tgt` in any of them holds.
pub fn resolve(config: &Config, saved: &Saved) -> BTreeMap<FunctionName, Source> {
    let mut sources = BTreeMap::<FunctionName, Source>::new();
    if config.minion_functions.is_none() && config.own_functions.is_none() {
        let names = DEFAULTS.into_iter().filter(|name| !saved.retired_defaults.contains(*name));
        sources.extend(names.filter_map(|name| Some((name.parse().ok()?, Source::Default(Call::new(name))))));
    }
    let configured = |(name, definition)| (name, Source::configured(definition));
    let layers = (config.minion_functions.iter().flatten().map(configured))
        .chain(
            saved.minion_functions.iter().map(|(name, given)| (name, Source::given(given, &config.secrets))),
        )
        .chain(config.own_functions.iter().flatten().map(configured));
    for (name, source) in layers {
        if !sources.get(name).is_some_and(Source::is_restricted) {
            sources.insert(FunctionName::clone(name), source);
        }
    }
    sources
}

/// Screened once more, since the list of secrets may have grown since the value was saved.
pub fn content(given: &Given, secrets: &Secrets) -> Option<Content> {
    match &given.supply {
        Supply::Value(value) => Content::of(&secrets.screen(&given.call, value.clone())).ok(),
        Supply::Restricted => Some(Content::Restricted),
        Supply::Collect | Supply::Nothing => None,
    }
}
