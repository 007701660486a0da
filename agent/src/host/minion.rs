//! How Salt's answer and the minion's report change the saved state. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_layout::{DEFAULT_FUNCTIONS, FunctionName};
use consul_mine_publish::check_names;
use serde_json::json;

use super::grains::drop_per_process;
use super::limits::Usage;
use super::merge::{self, Merged, Native, Options, Source, Sources};
use super::report::{Item, Listing, Report};
use crate::collect::{Call, Secrets};
use crate::salt::{Answer, MineOptions, Reply};
use crate::state::{Edits, Failing, Given, Origin, Payload, Saved, Times};

/// The state with a new answer in it.
pub fn with_answer(mut saved: Saved, native: &Native, reply: Reply) -> Result<Saved, String> {
    let Reply { mut answer, mut grains, asked_ms, .. } = reply;
    let last = saved.answer.take();
    if let (Some(fault), None) = (answer.broken_file(), &last) {
        return Err(fault.cause.clone());
    }
    if let Some(last) = &last {
        answer.keep_settings_from(last);
    }
    // The answer's own `public_grains` count for its grains.
    saved.answer = Some(answer.clone());
    drop_per_process(&mut grains);
    answer.grains = secrets(&saved).screen_grains(grains);
    answer.native_then.extend(native.system.clone());
    if let Some(last) = &last {
        answer.keep_grains_from(last);
        note_edits(&mut saved.edits, last, &answer, asked_ms);
    }
    Ok(Saved { is_minion: true, answer: Some(answer), ..saved })
}

fn note_edits(edits: &mut Edits, last: &Answer, new: &Answer, asked_ms: u64) {
    let is_kept = |(name, value)| new.grains.grains.get::<String>(name) == Some(value);
    let is_same =
        if last.is_partial { last.grains.grains.iter().all(is_kept) } else { last.grains == new.grains };
    if !is_same {
        edits.grains = Some(asked_ms);
    }
    // A file that was deleted leaves no time.
    let edited_ms = if new.edited_ms > last.edited_ms { new.edited_ms } else { asked_ms };
    let names = last.functions.iter().chain(&new.functions).flat_map(BTreeMap::keys);
    let functions = names.filter(|name| last.function(name) != new.function(name));
    edits.functions.extend(functions.map(|name| (name.to_string(), edited_ms)));

    let (last, new) = (json!(last.options), json!(new.options));
    let options = new.as_object().into_iter().flatten().filter(|(name, value)| last[name] != **value);
    edits.options.extend(options.map(|(name, _)| (name.clone(), edited_ms)));
}

fn secrets(saved: &Saved) -> Secrets {
    let options = Options::of(None, &saved.secret_rules.public, saved);
    Secrets::new(&saved.secret_rules).with_public(&options.public_grains)
}

/// Screens a report that has to wait for an agent, by the rules of the last one.
pub fn screen_for_later(report: &mut Report, mut saved: Saved) {
    take_options(&mut saved, report);
    let master_only = Options::of(None, &[], &saved).master_only;
    report.screen(&secrets(&saved), |name, _| master_only.lists(name));
}

/// The state with a report in it, and why any part was refused. The other parts still apply.
pub(super) fn with_report(
    from: &Sources,
    merged: &Merged,
    collected_bytes: impl Fn(&FunctionName) -> usize,
    mut report: Report,
) -> (Saved, Vec<String>) {
    let mut saved = from.saved.clone();
    take_options(&mut saved, &report);
    let master_only = Options::of(None, &[], &saved).master_only;
    let may_be_unasked = report.listing == Listing::SentValues;
    report.screen(&secrets(&saved), |name, item| {
        let is_unasked = may_be_unasked && item.clearance.is_none() && !merge::is_defined(from, name);
        master_only.lists(name) || (is_unasked && master_only.covers_unasked(name))
    });
    if let Some(grains) = report.grains.take() {
        saved.reported.grains = grains;
        saved.reported.native_then = from.native.system.clone();
        saved.reported.grains_origin = report.origin.clone();
    }
    if report.clear {
        delete_all(&mut saved);
    }
    if report.defines_functions() {
        // Salt's mine keeps the value of a function that is no longer configured.
        let dropped = saved.reported.functions.keys().filter(|name| !report.items.contains_key(*name));
        let dropped: Vec<_> = dropped.cloned().collect();
        saved.reported.functions.retain(|name, _| report.items.contains_key(name));
        note_deleted(&mut saved, dropped);
        // Every process of a later boot has read the edits from before it.
        let last = std::mem::replace(&mut saved.reported.functions_origin, report.origin.clone());
        if last.is_before_boot(&from.native.boot) {
            for edits in [&mut saved.edits.functions, &mut saved.edits.options] {
                edits.retain(|_, edited_ms| *edited_ms > last.made_ms);
            }
        }
        saved.reported.ended_defaults = DEFAULT_FUNCTIONS.map(str::to_owned).into();
    }

    let mut usage = Usage::default();
    for (name, given) in saved.sent.iter().chain(&saved.reported.functions) {
        usage.count(name, size(&given.payload));
    }
    for (name, function) in &merged.functions {
        let is_ended = function.source == Source::Default && report.defines_functions();
        if !is_ended
            && (function.source != Source::MinionReport || saved.reported.functions.contains_key(name))
        {
            usage.count(name, collected_bytes(name));
        }
    }
    let mut refusals = std::mem::take(&mut report.refusals);
    for (name, item) in std::mem::take(&mut report.items) {
        let outcome = match report.defines_functions() {
            true => define(&mut saved, &mut usage, &name, item, &report.origin),
            false => send(&mut saved, &mut usage, &name, item, &report),
        };
        refusals.extend(outcome.err().map(|cause| format!("{name} was refused: {cause}")));
    }
    saved.reported.has_master = report.has_master.or(saved.reported.has_master);
    if let Some(names) = report.in_salt_mine {
        settle(&mut saved, from, &mut usage, names);
    }
    (saved, refusals)
}

/// Only a report of all the functions unsets an option by leaving it out.
fn take_options(saved: &mut Saved, report: &Report) {
    let (mut options, last) = (report.options.clone(), saved.reported.options.clone());
    if !report.defines_functions() {
        if options == MineOptions::default() {
            return;
        }
        options.remember = options.remember.or(last.remember);
        options.master_only = options.master_only.or(last.master_only);
        options.public_grains = options.public_grains.or(last.public_grains);
    }
    (saved.reported.options, saved.reported.options_origin) = (options, report.origin.clone());
}

/// Takes one of the minion's `mine_functions`. If its call failed, the same call's last good value stays.
fn define(
    saved: &mut Saved,
    usage: &mut Usage,
    name: &FunctionName,
    Item { call, digest, outcome, clearance }: Item,
    origin: &Origin,
) -> Result<(), String> {
    usage.admit_name(name)?;
    let admitted = usage.admit_value(name, outcome.as_ref().map_or(0, size));
    let is_same_call = |earlier: &Given| match &earlier.digest {
        Some(earlier) => *earlier == digest,
        None => earlier.call.function == call.function,
    };
    let (earlier, now) = (saved.reported.functions.remove(name).filter(is_same_call), origin.made_ms / 1000);
    let (payload, clearance, failing) = match (admitted.clone().and(outcome), &earlier) {
        (Ok(payload), _) => {
            saved.sent.remove(name);
            saved.deleted.remove(name);
            (payload, clearance, None)
        }
        (Err(cause), Some(Given { payload, failing, clearance, .. })) => {
            let last_good = if *payload == Payload::Collect { Payload::Nothing } else { payload.clone() };
            (last_good, *clearance, Some(Failing::after(failing.as_ref(), cause, now)))
        }
        (Err(cause), None) => (Payload::Nothing, clearance, Some(Failing::after(None, cause, now))),
    };
    let times = times(earlier.as_ref(), &payload, now);
    let given =
        Given { call, payload, failing, digest: Some(digest), times, is_deliberate: false, clearance };
    saved.reported.functions.insert(name.clone(), given);
    admitted
}

fn send(
    saved: &mut Saved,
    usage: &mut Usage,
    name: &FunctionName,
    item: Item,
    report: &Report,
) -> Result<(), String> {
    // Salt knows of the calls that failed there, and reports them itself.
    let Item { call, outcome: Ok(payload), clearance, .. } = item else { return Ok(()) };
    if payload == Payload::Collect {
        return Err("it has no value".into());
    }
    usage.admit_name(name).and_then(|()| usage.admit_value(name, size(&payload)))?;
    if let Some(defined) = saved.reported.functions.get_mut(name) {
        defined.failing = None;
    }
    let times = times(saved.sent.get(name), &payload, report.origin.made_ms / 1000);
    let is_deliberate = report.listing == Listing::DeliberateValue;
    saved.deleted.remove(name);
    saved.sent.insert(
        name.clone(),
        Given { call, payload, failing: None, digest: None, times, is_deliberate, clearance },
    );
    Ok(())
}

/// Gives a marker to each name that only Salt's mine has. A host with no room for them all stays unsettled.
fn settle(saved: &mut Saved, from: &Sources, usage: &mut Usage, names: BTreeSet<FunctionName>) {
    let is_ours = |name| from.config.functions.as_ref().is_some_and(|all| all.contains_key(name));
    let is_known = |name| saved.sent.contains_key(name) || saved.reported.functions.contains_key(name);
    let lacking =
        names.iter().filter(|name| !(is_known(*name) || is_ours(*name) || saved.deleted.contains(*name)));
    let lacking: Vec<_> = lacking.cloned().collect();
    saved.reported.is_settled =
        lacking.iter().all(|name| usage.admit_name(name).and_then(|()| usage.admit_value(name, 0)).is_ok());
    for name in lacking.into_iter().filter(|_| saved.reported.is_settled) {
        let marker = Given {
            call: Call::new(name.as_str()),
            payload: Payload::Restricted,
            failing: None,
            digest: None,
            times: Times::default(),
            is_deliberate: false,
            clearance: Some(Default::default()),
        };
        saved.sent.insert(name, marker);
    }
}

pub fn delete(saved: &mut Saved, name: &FunctionName) {
    saved.forget_values(|other| other == name);
    note_deleted(saved, [name.clone()]);
}

/// Salt empties its own mine of the host at the same time, so the host is then settled.
pub fn delete_all(saved: &mut Saved) {
    let names: Vec<_> = saved.sent.keys().chain(saved.reported.functions.keys()).cloned().collect();
    saved.forget_values(|_| true);
    note_deleted(saved, names);
    saved.reported.is_settled = true;
}

/// Keeps as many as a host may have names, and those that a report defines before the others.
fn note_deleted(saved: &mut Saved, names: impl IntoIterator<Item = FunctionName>) {
    let before = saved.deleted.clone();
    saved.deleted.extend(names);
    if check_names(&saved.deleted).is_err() {
        saved.deleted.retain(|name| saved.reported.functions.contains_key(name) || !before.contains(name));
    }
}

fn size(payload: &Payload) -> usize {
    if let Payload::Value(json) = payload { json.text().len() } else { 0 }
}

fn times(earlier: Option<&Given>, payload: &Payload, now: u64) -> Times {
    let has_changed = earlier.map_or(&Payload::Nothing, |earlier| &earlier.payload) != payload;
    earlier.map(|earlier| earlier.times).unwrap_or_default().after_run(has_changed, now)
}
