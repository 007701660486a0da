//! Which source gives each grain. As in Salt, a higher one replaces a top-level grain whole.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_target::Grains;
use serde_json::Value;

use super::{Source, Sources};

#[derive(Default)]
pub struct Merged {
    pub grains: Grains,
    pub sources: BTreeMap<String, Source>,
    pub withheld: Vec<String>,
}

/// The layers so far. Some were screened for secrets before they were saved, and say what they lack.
#[derive(Default)]
struct Stack<'a> {
    grains: BTreeMap<&'a str, (&'a Value, Source)>,
    withheld: BTreeMap<&'a str, &'a [String]>,
}

pub fn merge(from: &Sources) -> Merged {
    let Sources { config, files, native, saved, .. } = from;
    let mut stack = Stack::default();
    stack.lay(&native.system, Source::Native);
    stack.lay(saved.minion_grains.iter().filter(|grain| is_current(from, *grain)), Source::MinionReport);
    stack.lacks(&saved.reported.withheld);
    // A report may be an hour old, so the live addresses go over it.
    stack.lay(&native.network, Source::Native);
    stack.lay(&files.minion_grains.written.grains, Source::MinionGrains);
    stack.lay(read_otherwise(from), Source::MinionReport);
    stack.lacks(&files.minion_grains.written.withheld);
    stack.lay(&files.minion.grains.grains, Source::MinionConfig);
    stack.lacks(&files.minion.grains.withheld);
    stack.lay(&files.own_grains.grains, Source::GrainsFile);
    stack.lacks(&files.own_grains.withheld);
    stack.lay(&config.grains, Source::AgentConfig);
    stack.lay(&config.flag_grains, Source::Flag);

    let mut grains: Grains =
        stack.grains.iter().map(|(name, (value, _))| (name.to_string(), Value::clone(value))).collect();
    grains.insert("id".into(), from.id.as_str().into());
    // The saved layers are screened again, since the list of secrets may have grown.
    let screened = config.secrets.screen_grains(grains);
    let withheld: BTreeSet<_> =
        screened.withheld.values().flatten().chain(stack.withheld.into_values().flatten()).cloned().collect();
    let source = |name: &String| match stack.grains.get(name.as_str()) {
        Some((_, source)) if name != "id" => *source,
        _ => Source::Native,
    };
    Merged {
        sources: screened.grains.keys().map(|name| (name.clone(), source(name))).collect(),
        withheld: withheld.into_iter().collect(),
        grains: screened.grains,
    }
}

/// Whether a reported grain still describes the host. It may be older than an edit, or than the machine.
fn is_current(Sources { native, saved, .. }: &Sources, (name, value): (&String, &Value)) -> bool {
    let origin = &saved.reported.grains_origin;
    let machine_has_moved_on = native.system.get(name).is_some_and(|own| {
        origin.is_before_boot(&native.boot)
            || saved.reported.native_then.get(name).is_some_and(|then| then != own)
    });
    !machine_has_moved_on && !saved.edits.grains.is_outdated(name, value, origin)
}

/// The grains of the minion's file that it has read as they now stand, and typed in its own way.
fn read_otherwise<'a>(
    Sources { files, saved, .. }: &Sources<'a>,
) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let reported = &saved.minion_grains;
    files.minion_grains.other_reading.iter().filter(|(name, value)| reported.get(*name) == Some(value))
}

impl<'a> Stack<'a> {
    fn lay(&mut self, layer: impl IntoIterator<Item = (&'a String, &'a Value)>, source: Source) {
        for (name, value) in layer {
            self.grains.insert(name, (value, source));
            self.withheld.remove(name.as_str());
        }
    }

    /// What the secret filter took out of the layer that was just laid.
    fn lacks(&mut self, withheld: &'a BTreeMap<String, Vec<String>>) {
        self.withheld.extend(withheld.iter().map(|(name, paths)| (name.as_str(), paths.as_slice())));
    }
}
