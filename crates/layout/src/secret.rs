//! Which grains agents keep out of Consul. Readers warn of the same names.

use consul_mine_target::Glob;

const DEFAULT_GLOBS: [&str; 4] = ["*password*", "*passwd*", "*secret*", "*token*"];

/// The names of secret grains. Case does not count.
#[derive(Clone, Debug, PartialEq)]
pub struct SecretNames(Vec<Glob>);

impl SecretNames {
    pub fn new(globs: &[impl AsRef<str>]) -> Self {
        Self(globs.iter().map(|glob| Glob::new(&glob.as_ref().to_lowercase())).collect())
    }

    pub fn contains(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        self.0.iter().any(|glob| glob.matches(&name))
    }
}

impl Default for SecretNames {
    fn default() -> Self {
        Self::new(&DEFAULT_GLOBS)
    }
}
