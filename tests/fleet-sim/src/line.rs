//! One host, as a line of JSON.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_cli::unix_time;
use consul_mine_layout::{FunctionName, HostId, Out, OutState};
use consul_mine_publish::{Content, Desired, Function};
use serde::Deserialize;
use serde_json::{Map, Value};

#[derive(Deserialize)]
pub struct Line {
    pub id: HostId,
    #[serde(default)]
    grains: Map<String, Value>,
    #[serde(default)]
    mine: BTreeMap<FunctionName, Value>,
    #[serde(default)]
    pub state: State,
    /// Why it is drained or unready.
    reason: Option<String>,
    /// Overrides `--remember`.
    remember: Option<bool>,
    #[serde(default)]
    restricted: BTreeSet<FunctionName>,
    /// These keep their value in `mine`, if they have one.
    #[serde(default)]
    failing: BTreeSet<FunctionName>,
    #[serde(default)]
    unready_functions: BTreeSet<FunctionName>,
    #[serde(default)]
    withheld_grains: Vec<String>,
    /// Those of the withheld grains that are not secret.
    #[serde(default)]
    private_grains: Vec<String>,
    settled: Option<bool>,
    address: Option<String>,
    #[serde(default)]
    deleted: BTreeSet<FunctionName>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Up,
    Drained,
    Unready,
    /// It is published, and then withdraws.
    Stopped,
    /// It is published, and then its session ends as if it had expired.
    Down,
}

impl Line {
    /// `remember` counts where the line does not say.
    pub fn desired(&self, remember: bool) -> Result<Desired, String> {
        let mut desired = Desired::new(&self.grains, &self.withheld_grains)?;
        for (name, value) in &self.mine {
            let content = Content::of(value).map_err(|cause| format!("{name}: {cause}"))?;
            desired.functions.insert(name.clone(), content.into());
        }
        for name in &self.restricted {
            desired.functions.insert(name.clone(), Content::Restricted.into());
        }
        for name in &self.failing {
            let function = desired.functions.entry(name.clone()).or_insert(Function::from(Content::Pending));
            function.health.failing_since = Some(unix_time());
        }
        let out = |state| Some(Out { state, since: unix_time(), reason: self.reason.clone() });
        desired.out = match self.state {
            State::Drained => out(OutState::Drained),
            State::Unready => out(OutState::Unready),
            State::Up | State::Stopped | State::Down => None,
        };
        desired.remember = self.remember.or(remember.then_some(true)).into();
        desired.set_private_grains(&self.private_grains);
        desired.address.clone_from(&self.address);
        desired.settled = self.settled.unwrap_or(true);
        desired.deleted.clone_from(&self.deleted);
        desired.unready_functions.clone_from(&self.unready_functions);
        Ok(desired)
    }
}
