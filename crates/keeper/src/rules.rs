//! Which hosts an operator wants forgotten. No I/O.

use std::time::Duration;

use consul_mine_layout::HostId;
use consul_mine_target::{Grains, Target, Test};

#[derive(Debug, Default)]
pub struct Rules {
    /// `None` for never.
    pub forget_after: Option<Duration>,
    /// The hosts that are never forgotten.
    pub keep: Option<Target>,
}

impl Rules {
    /// Whether `keep` matches a host by its copied grains, which lack the `withheld` paths. `None` if they
    /// cannot tell.
    pub(crate) fn keeps(&self, id: &HostId, grains: Option<&Grains>, withheld: &[String]) -> Option<bool> {
        let Some(target) = &self.keep else { return Some(false) };
        let verdict = target.decide(&|term| match (&target.terms()[term].test, grains) {
            (Test::Id(test), _) => test.matches(id.as_str()).map(Some),
            (test, Some(grains)) if !looks_at_any(test, withheld) => {
                test.matches(id.as_str(), grains).map(Some)
            }
            _ => Ok(None),
        });
        verdict.ok().flatten()
    }
}

fn looks_at_any(test: &Test, paths: &[String]) -> bool {
    let Test::Grain(test) = test else { return false };
    paths.iter().any(|path| test.grain().is_none_or(|grain| path.split(':').next() == Some(grain)))
}
