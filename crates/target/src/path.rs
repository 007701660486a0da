//! Grain paths, such as `cloud:zone`. They mean the same in a target, in `grains.get` and in a config.

use serde_json::Value;

use crate::{Grains, python};

/// The value at a path, as Salt's `grains.get` finds it.
pub fn grain_at<'g>(grains: &'g Grains, path: &str) -> Option<&'g Value> {
    grain_at_steps(grains, path.split(':'))
}

/// [`grain_at`], for a path that has been cut into its steps.
pub fn grain_at_steps<'g, 's>(
    grains: &'g Grains,
    steps: impl IntoIterator<Item = &'s str>,
) -> Option<&'g Value> {
    let mut steps = steps.into_iter();
    let top = in_mapping(grains, steps.next()?)?;
    steps.try_fold(top, |value, step| match value {
        Value::Object(mapping) => in_mapping(mapping, step),
        Value::Array(members) => in_list(members, step),
        _ => None,
    })
}

fn in_mapping<'g>(mapping: &'g Grains, step: &str) -> Option<&'g Value> {
    mapping.get(step).or_else(|| mapping.get(&other_spelling(step)?))
}

/// A step is a position in the list, or else a key of the first mapping in it that has that key.
fn in_list<'g>(members: &'g [Value], step: &str) -> Option<&'g Value> {
    at_position(members, step).or_else(|| members.iter().find_map(|member| member.get(step)))
}

fn at_position<'g>(members: &'g [Value], step: &str) -> Option<&'g Value> {
    match python::int(step)? {
        from_end @ ..0 => members.iter().rev().nth(usize::try_from(-(from_end + 1)).ok()?),
        position => members.get(usize::try_from(position).ok()?),
    }
}

/// Salt also reads a step as YAML, so `True` finds the key that was written `yes`, and is stored as `true`.
pub(crate) fn other_spelling(step: &str) -> Option<String> {
    let key = consul_mine_yaml::plain_scalar(step).filter(|key| key.is_number() || key.is_boolean())?;
    Some(key.to_string()).filter(|key| key != step)
}
