//! The names whose values only the Salt master may hold.

use consul_mine_layout::FunctionName;
use consul_mine_target::Glob;

/// Salt 3006 sends this unasked, with the environment of every container.
const SENT_UNASKED: &str = "docker.ps";
const NO_DEFAULT: &str = "!docker.ps";

#[derive(Clone, Debug, PartialEq)]
pub struct MasterOnly {
    globs: Vec<Glob>,
    has_default: bool,
}

impl MasterOnly {
    pub fn new<'a>(entries: impl IntoIterator<Item = &'a String>) -> Self {
        let (switches, globs): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| *entry == NO_DEFAULT);
        Self {
            globs: globs.into_iter().map(|glob| Glob::new(glob)).collect(),
            has_default: switches.is_empty(),
        }
    }

    pub fn lists(&self, name: &FunctionName) -> bool {
        self.globs.iter().any(|glob| glob.matches(name.as_str()))
    }

    /// For a value from Salt, under a name that no `mine_functions` has.
    pub fn covers_undefined(&self, name: &FunctionName) -> bool {
        self.lists(name) || (self.has_default && name.as_str() == SENT_UNASKED)
    }
}
