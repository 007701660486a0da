//! What is wrong around the agent, for as long as it is. Each is logged once, when it begins.

use std::collections::BTreeMap;

use tracing::{error, warn};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Reload,
    Salt,
    GrainsFile,
    NativeGrains,
    RequiredGrains,
    /// From here on they are notices: worth knowing, but no reason for `status` to fail.
    StateDir,
    SetAside,
    SaltWarnings,
    Variables,
    Token,
    Upgrade,
}

#[derive(Default)]
pub struct Troubles(BTreeMap<Topic, Vec<String>>);

impl Topic {
    fn is_notice(self) -> bool {
        self >= Self::StateDir
    }
}

impl Troubles {
    /// Replaces all that is wrong with a topic.
    pub fn set(&mut self, topic: Topic, messages: impl IntoIterator<Item = String>) {
        let known = self.0.entry(topic).or_default();
        let messages: Vec<_> = messages.into_iter().collect();
        for message in messages.iter().filter(|message| !known.contains(message)) {
            if topic.is_notice() { warn!("{message}") } else { error!("{message}") }
        }
        *known = messages;
    }

    pub fn problems(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(topic, _)| !topic.is_notice()).flat_map(|(_, messages)| messages)
    }

    pub fn notices(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(topic, _)| topic.is_notice()).flat_map(|(_, messages)| messages)
    }
}
