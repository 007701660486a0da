//! The order of the changes. A step is changes that go in one transaction, if any can hold them.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_layout::Column;

use super::Change;
use super::goal::Goal;
use crate::Bytes;
use crate::key::Key;

pub type Step = Vec<Change>;

const LIVE_GRAINS: Key = Key::Live(Column::Grains);

/// `fits` says whether one transaction can hold some changes.
pub fn in_order(goal: &Goal, fits: impl Fn(&[Change]) -> bool) -> Vec<Step> {
    let keys: BTreeSet<_> = goal.situation.observed.keys().chain(goal.keys.keys()).collect();
    let changes: Vec<_> = keys.into_iter().filter_map(|key| goal.change(key)).collect();
    let of =
        |wanted: fn(&Key) -> bool| changes.iter().filter(|change| wanted(change.key())).cloned().collect();

    let mut grains =
        puts_first(of(|key| matches!(key, Key::Copy(Column::Grains) | Key::Live(Column::Grains))));
    let grains_leave = put_off_leaving(goal, &mut grains);
    let index = of(|key| matches!(key, Key::Live(Column::Index(_) | Column::Unindexed)));
    let markers = of(|key| matches!(key, Key::Live(Column::Settled | Column::Returned)));
    let hints = of(|key| matches!(key, Key::Hint(_) | Key::Unhinted));
    let (matching, later_hints) = matching_steps(goal, markers, grains, index, hints, &fits);
    let functions = function_steps(of(|key| key.function().is_some()), &fits);
    [matching, functions, vec![grains_leave], later_hints].concat()
}

/// The same steps, with `unindexed` set from before the first until after the last. That makes readers look at
/// the record.
pub fn unindexed_throughout(goal: &Goal, mut steps: Vec<Step>) -> Vec<Step> {
    let flag = Key::Live(Column::Unindexed);
    steps.iter_mut().for_each(|step| step.retain(|change| *change.key() != flag));
    let (mut first, last) = under_flag(goal, flag, Vec::new());
    first.extend(
        steps[0]
            .extract_if(.., |change| matches!(change.key(), Key::Live(Column::Settled | Column::Returned))),
    );
    [vec![first], steps, last].concat()
}

/// The live grains of a host that goes out have to outlast its data, and agree with its index till then.
/// Takes their deletion out of `grains`, and returns it.
fn put_off_leaving(goal: &Goal, grains: &mut Step) -> Step {
    let leave: Step = grains.extract_if(.., |change| *change == Change::Delete(LIVE_GRAINS)).collect();
    if !leave.is_empty()
        && let Some(update) = goal.put(&LIVE_GRAINS, &goal.situation.desired.grains)
    {
        grains.push(update);
    }
    leave
}

/// Grains, index and hints change in one step where they fit. Otherwise a flag tells readers not to rely on
/// the hints, or on neither, until they are right. The markers go in the first step.
/// Returns the steps before the functions, and those after.
fn matching_steps(
    goal: &Goal,
    markers: Step,
    grains: Step,
    index: Step,
    hints: Step,
    fits: impl Fn(&[Change]) -> bool,
) -> (Vec<Step>, Vec<Step>) {
    let all = [&markers[..], &grains, &index, &hints].concat();
    if fits(&all) {
        return (vec![all], Vec::new());
    }
    // A hint too many is harmless.
    let (set_unhinted, hint_steps) = if hints.iter().any(Change::is_put) {
        under_flag(goal, Key::Unhinted, hints)
    } else {
        (Vec::new(), one_by_one(hints))
    };
    let all_but_hints = [&markers[..], &set_unhinted, &grains, &index].concat();
    if fits(&all_but_hints) {
        return (vec![all_but_hints], hint_steps);
    }
    let (set_unindexed, index_steps) = under_flag(goal, Key::Live(Column::Unindexed), index);
    ([vec![[markers, set_unindexed, set_unhinted].concat(), grains], index_steps].concat(), hint_steps)
}

/// Returns the step that sets `flag`, and the steps that make the changes and clear it unless it is to stay.
fn under_flag(goal: &Goal, flag: Key, mut changes: Step) -> (Step, Vec<Step>) {
    let set = Vec::from_iter(goal.put(&flag, &Bytes::default()));
    changes.retain(|change| *change.key() != flag);
    // Deletions first, so that the record never has to name both the old keys and the new.
    changes.sort_by_key(Change::is_put);
    if !goal.keys.contains_key(&flag) {
        changes.push(Change::Delete(flag));
    }
    (set, one_by_one(changes))
}

/// A step for each function. Deletions go first, and large values last, so that nothing waits for them.
fn function_steps(changes: Vec<Change>, fits: impl Fn(&[Change]) -> bool) -> Vec<Step> {
    let mut by_name = BTreeMap::<_, Step>::new();
    for change in changes {
        by_name.entry(change.key().function().cloned()).or_default().push(change);
    }
    let mut steps: Vec<_> = by_name.into_values().map(puts_first).collect();
    steps.sort_by_cached_key(|step| (step.iter().any(Change::is_put), !fits(step)));
    steps
}

/// For a step that has to be split: the copy is written before the live key, and either before the key
/// that it replaces goes.
fn puts_first(mut step: Step) -> Step {
    step.sort_by_key(|change| (!change.is_put(), change.key().clone()));
    step
}

fn one_by_one(changes: Vec<Change>) -> Vec<Step> {
    changes.into_iter().map(|change| vec![change]).collect()
}
