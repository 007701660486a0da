//! Each function's value, health and next run.

use std::collections::BTreeMap;
use std::time::Duration;

use consul_mine_layout::{FunctionHealth, FunctionName};
use tokio::time::Instant;

use super::sources::Source;
use crate::collect::Call;
use crate::config::{Config, Pace};
use crate::publish::{Content, Function};
use crate::state::Failing;

/// A failing function is tried again this soon, however long its interval.
const RETRY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Functions {
    slots: BTreeMap<FunctionName, Slot>,
    sent: BTreeMap<FunctionName, Content>,
    runs_started: u64,
}

struct Slot {
    source: Source,
    pace: Pace,
    /// `None` once it is deleted.
    content: Option<Content>,
    failing: Option<Failing>,
    turn: Turn,
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Now,
    At(Instant),
    /// With `again`, what it reads has changed since it started.
    Running {
        run: u64,
        started: Instant,
        again: bool,
    },
    Never,
}

/// One run of a function.
pub struct Job {
    pub name: FunctionName,
    pub call: Call,
    pub limit: Duration,
    pub run: u64,
}

impl Functions {
    /// Takes on new sources. A function whose call and pace are unchanged goes on undisturbed.
    pub fn configure(
        &mut self,
        sources: BTreeMap<FunctionName, Source>,
        sent: BTreeMap<FunctionName, Content>,
        config: &Config,
    ) {
        let mut old = std::mem::take(&mut self.slots);
        for (name, source) in sources {
            let pace = config.pace(&name);
            let mut slot = match (old.remove(&name), &source) {
                (Some(slot), _) if slot.source == source && slot.pace == pace => slot,
                (_, Source::Fixed { content, failing }) => Slot {
                    content: content.clone(),
                    failing: failing.clone(),
                    source,
                    pace,
                    turn: Turn::Never,
                },
                (Some(slot), _) if slot.source.call() == source.call() => {
                    Slot { source, pace, turn: Turn::Now, ..slot }
                }
                _ => Slot { source, pace, content: Some(Content::Pending), failing: None, turn: Turn::Now },
            };
            if matches!(slot.source, Source::Default(_)) && sent.contains_key(&name) {
                (slot.turn, slot.failing) = (Turn::Never, None);
            } else if slot.source.call().is_some() && slot.turn == Turn::Never {
                slot.turn = Turn::Now;
            }
            self.slots.insert(name, slot);
        }
        self.sent = sent;
    }

    /// Has the calls that `pick` picks run as soon as they can.
    pub fn rerun(&mut self, pick: impl Fn(&FunctionName, &Call) -> bool) {
        for (name, slot) in &mut self.slots {
            if slot.source.call().is_some_and(|call| pick(name, call)) {
                match &mut slot.turn {
                    Turn::Running { again, .. } => *again = true,
                    Turn::Never => {}
                    turn => *turn = Turn::Now,
                }
            }
        }
    }

    /// Brings back what was deleted and needs no run.
    pub fn restore(&mut self) {
        for slot in self.slots.values_mut() {
            if let Source::Fixed { content, .. } = &slot.source {
                slot.content.clone_from(content);
            }
        }
    }

    /// Drops the values that `pick` picks, until each is next collected.
    pub fn delete(&mut self, pick: impl Fn(&FunctionName) -> bool, now: Instant) {
        for (_, slot) in self.slots.iter_mut().filter(|(name, _)| pick(name)) {
            slot.content = None;
            slot.postpone(now);
        }
    }

    /// Lets a value that was just sent stand for a whole interval. A run from before it is disowned.
    pub fn make_way(&mut self, name: &FunctionName, now: Instant) {
        if let Some(slot) = self.slots.get_mut(name).filter(|slot| slot.turn != Turn::Never) {
            slot.postpone(now);
        }
    }

    pub fn start_due(&mut self, now: Instant) -> Vec<Job> {
        let is_due = |turn| matches!(turn, Turn::Now) || matches!(turn, Turn::At(due) if due <= now);
        let due = self.slots.iter_mut().filter(|(_, slot)| is_due(slot.turn));
        let jobs = due.filter_map(|(name, slot)| {
            self.runs_started += 1;
            slot.turn = Turn::Running { run: self.runs_started, started: now, again: false };
            Some(Job {
                name: name.clone(),
                call: slot.source.call()?.clone(),
                limit: slot.pace.timeout,
                run: self.runs_started,
            })
        });
        jobs.collect()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.slots
            .values()
            .filter_map(|slot| if let Turn::At(due) = slot.turn { Some(due) } else { None })
            .min()
    }

    /// Takes a run's outcome, and says whether it was still wanted. A failure keeps the last good value.
    pub fn finish(&mut self, job: &Job, outcome: Result<Content, String>, unix_time: u64) -> bool {
        let Some(slot) = self.slots.get_mut(&job.name) else { return false };
        let Turn::Running { run, started, again } = slot.turn else { return false };
        if run != job.run {
            return false;
        }
        let pause = if outcome.is_ok() { slot.pace.interval } else { slot.pace.interval.min(RETRY) };
        slot.turn = if again { Turn::Now } else { Turn::At(started + pause) };
        match outcome {
            Ok(content) => (slot.content, slot.failing) = (Some(content), None),
            Err(cause) => slot.failing = Some(Failing::after(slot.failing.as_ref(), cause, unix_time)),
        }
        true
    }

    pub fn is_busy(&self, name: &FunctionName) -> bool {
        self.slots.get(name).is_some_and(|slot| matches!(slot.turn, Turn::Now | Turn::Running { .. }))
    }

    pub fn is_restricted(&self, name: &FunctionName) -> bool {
        self.slots.get(name).is_some_and(|slot| slot.source.is_restricted())
    }

    pub fn failing(&self, name: &FunctionName) -> Option<&Failing> {
        self.slots.get(name)?.failing.as_ref()
    }

    pub fn names(&self) -> impl Iterator<Item = &FunctionName> {
        self.slots.keys().chain(self.sent.keys().filter(|name| !self.slots.contains_key(*name)))
    }

    /// What is to be published under each name.
    pub fn published(&self) -> BTreeMap<FunctionName, Function> {
        let functions = self.names().filter_map(|name| {
            let health = FunctionHealth {
                failing_since: self.failing(name).map(|failing| failing.since),
                denied: false,
            };
            let sent = self
                .sent
                .get(name)
                .map(|sent| if self.is_restricted(name) { &Content::Restricted } else { sent });
            let own = self.slots.get(name).and_then(|slot| slot.content.as_ref());
            // A function with no value is still listed while it fails, so that the failure can be seen.
            let content = sent.or(own).or(health.failing_since.and(Some(&Content::Pending)))?.clone();
            Some((name.clone(), Function { content, health }))
        });
        functions.collect()
    }
}

impl Slot {
    fn postpone(&mut self, now: Instant) {
        if self.source.call().is_some() {
            (self.turn, self.failing) = (Turn::At(now + self.pace.interval), None);
        }
    }
}
