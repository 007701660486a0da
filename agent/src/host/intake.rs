//! How a report changes the saved state.

use std::collections::BTreeMap;

use consul_mine_layout::{DEFAULT_FUNCTIONS, FunctionName};
use consul_mine_publish::{Content, Desired};

use super::import::{Item, Listing, Report};
use super::limits::{self, Usage};
use super::merge::{self, Source};
use super::{Host, said};
use crate::collect::Screened;
use crate::files::MineOptions;
use crate::state::{Failing, Given, Origin, Payload, Saved, Times};

struct Intake<'h> {
    host: &'h Host,
    saved: Saved,
    origin: Origin,
    refusals: Vec<String>,
}

/// The state with the report in it, and why any part was refused. The other parts still apply.
pub fn take(host: &Host, mut report: Report) -> (Saved, Vec<String>) {
    let mut intake =
        Intake { host, saved: host.saved.clone(), origin: report.origin.clone(), refusals: Vec::new() };
    if let Some(grains) = report.grains.take() {
        intake.take_grains(grains);
    }
    if report.clear {
        intake.saved.forget_values(|_| true);
    }
    intake.take_options(report.options.clone(), report.listing);
    let master_only = merge::master_only(&intake.saved);
    match report.listing {
        Listing::AllMineFunctions => {
            report.keep_from_consul(|name| master_only.lists(name));
            intake.take_definitions(report.items);
        }
        Listing::DeliberateValue => {
            report.keep_from_consul(|name| master_only.lists(name));
            intake.take_sent(report.items, report.listing);
        }
        Listing::SentValues => {
            let is_defined = |name: &FunctionName| host.merged.functions.contains_key(name);
            report.keep_from_consul(|name| {
                if is_defined(name) { master_only.lists(name) } else { master_only.covers_undefined(name) }
            });
            intake.take_sent(report.items, report.listing);
        }
    }
    (intake.saved, intake.refusals)
}

impl Intake<'_> {
    fn take_grains(&mut self, Screened { grains, withheld }: Screened) {
        if let Err(cause) = Desired::new(&grains, &[]) {
            return self.refusals.push(cause);
        }
        let Saved { reported, edits, minion_grains, .. } = &mut self.saved;
        edits.grains.settle(&said::grains(&grains), &self.origin, &reported.grains_origin);
        *minion_grains = grains;
        reported.withheld = withheld;
        reported.native_then = self.host.native.system.clone();
        reported.grains_origin = self.origin.clone();
    }

    /// Only a report of all the functions unsets an option by leaving it out.
    fn take_options(&mut self, mut options: MineOptions, listing: Listing) {
        let Saved { reported, edits, .. } = &mut self.saved;
        if listing != Listing::AllMineFunctions {
            if options == MineOptions::default() {
                return;
            }
            options.remember = options.remember.or(reported.options.remember);
            options.master_only = options.master_only.or(reported.options.master_only.take());
        }
        edits.options.settle(&said::options(&options), &self.origin, &reported.options_origin);
        reported.options = options;
        reported.options_origin = self.origin.clone();
    }

    fn take_definitions(&mut self, items: BTreeMap<FunctionName, Item>) {
        self.saved.minion_functions.retain(|name, _| items.contains_key(name));
        let mut usage = self.usage();
        for (name, mut item) in items {
            if let Err(cause) = usage.admit_name(&name) {
                self.refuse(&name, &cause);
                continue;
            }
            if let Err(cause) = admit_value(&mut usage, &name, &item) {
                self.refuse(&name, &cause);
                item.outcome = Err(cause);
            }
            self.define(name, item);
        }
        let Saved { reported, edits, minion_functions, .. } = &mut self.saved;
        edits.functions.settle(&said::functions(minion_functions), &self.origin, &reported.functions_origin);
        reported.functions_origin = self.origin.clone();
    }

    fn define(&mut self, name: FunctionName, Item { call, digest, outcome }: Item) {
        let now = self.origin.made_ms / 1000;
        let is_same_call = |earlier: &Given| match &earlier.digest {
            Some(earlier) => *earlier == digest,
            None => earlier.call.function == call.function,
        };
        let earlier = self.saved.minion_functions.remove(&name).filter(is_same_call);
        let (payload, failing) = match (outcome, &earlier) {
            (Ok(payload), _) => {
                self.saved.sent.remove(&name);
                (payload, None)
            }
            (Err(cause), Some(Given { payload, failing, .. })) => {
                let last_good = if *payload == Payload::Collect { Payload::Nothing } else { payload.clone() };
                (last_good, Some(Failing::after(failing.as_ref(), cause, now)))
            }
            (Err(cause), None) => (Payload::Nothing, Some(Failing::after(None, cause, now))),
        };
        if DEFAULT_FUNCTIONS.contains(&name.as_str()) {
            self.saved.retired_defaults.insert(name.clone());
        }
        let times = times(earlier.as_ref(), &payload, now);
        self.saved.minion_functions.insert(
            name,
            Given { call, payload, failing, digest: Some(digest), times, is_deliberate: false },
        );
    }

    fn take_sent(&mut self, items: BTreeMap<FunctionName, Item>, listing: Listing) {
        let is_deliberate = listing == Listing::DeliberateValue;
        let mut usage = self.usage();
        for (name, item) in items {
            // Salt knows of the calls that failed there, and reports them itself.
            let Ok(payload) = item.outcome.clone() else { continue };
            let admitted = match payload {
                Payload::Collect => Err("it has no value".into()),
                _ => usage.admit_name(&name).and_then(|()| admit_value(&mut usage, &name, &item)),
            };
            if let Err(cause) = admitted {
                self.refuse(&name, &cause);
                continue;
            }
            if let Some(defined) = self.saved.minion_functions.get_mut(&name) {
                defined.failing = None;
            }
            let times = times(self.saved.sent.get(&name), &payload, self.origin.made_ms / 1000);
            self.saved.sent.insert(
                name,
                Given { call: item.call, payload, failing: None, digest: None, times, is_deliberate },
            );
        }
    }

    /// What the host has, but for what this report has already dropped.
    fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for (name, given) in self.saved.sent.iter().chain(&self.saved.minion_functions) {
            let size = if let Payload::Value(value) = &given.payload { value.to_string().len() } else { 0 };
            usage.count(name, size);
        }
        for (name, function) in &self.host.merged.functions {
            if function.source != Source::MinionReport || self.saved.minion_functions.contains_key(name) {
                usage.count(name, self.host.runs.collected_bytes(name));
            }
        }
        usage
    }

    fn refuse(&mut self, name: &FunctionName, cause: &str) {
        self.refusals.push(format!("{name} was refused: {cause}"));
    }
}

fn admit_value(usage: &mut Usage, name: &FunctionName, item: &Item) -> Result<(), String> {
    match &item.outcome {
        Ok(Payload::Value(value)) => usage.admit_value(name, limits::size(&Content::of(value)?)),
        _ => {
            usage.count(name, 0);
            Ok(())
        }
    }
}

fn times(earlier: Option<&Given>, payload: &Payload, now: u64) -> Times {
    let has_changed = earlier.map_or(&Payload::Nothing, |earlier| &earlier.payload) != payload;
    earlier.map(|earlier| earlier.times).unwrap_or_default().after_run(has_changed, now)
}
