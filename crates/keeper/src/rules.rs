//! Which hosts an operator wants forgotten. No I/O.

use std::sync::Arc;
use std::time::Duration;

use consul_mine_layout::HostId;
use consul_mine_target::{Grains, Target};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// `None` for never.
    pub forget_after: Option<Duration>,
    /// The hosts that are never forgotten.
    pub keep: Option<Arc<Target>>,
}

impl Rules {
    /// Whether `keep` matches a host by its copied grains, which lack the `withheld` paths. `None` if they
    /// cannot tell.
    pub(crate) fn keeps(&self, id: &HostId, grains: Option<&Grains>, withheld: &[String]) -> Option<bool> {
        let Some(target) = &self.keep else { return Some(false) };
        match grains {
            Some(grains) => target.judge(id.as_str(), grains, withheld).ok(),
            None => target.judge_by_id(id.as_str()),
        }
    }
}
