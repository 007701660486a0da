//! The functions of a host as they run.

use std::collections::BTreeMap;
use std::time::Duration;

use consul_mine_layout::FunctionName;
use consul_mine_publish::Content;
use tokio::time::Instant;

use super::limits;
use super::merge::{Merged, Work};
use super::schedule::{HealthChange, Jitter, Runner, Slot, Turn};
use crate::collect::Call;
use crate::config::Pace;

#[derive(Clone)]
pub struct Runs {
    slots: BTreeMap<FunctionName, Slot>,
    /// The runner of each run in progress. One that has been disowned still takes its place.
    running: BTreeMap<u64, Runner>,
    runs_started: u64,
    pub jitter: Jitter,
    /// Until Salt has said whether the minion has a master, a call would be made without that master's pillar.
    pub(super) awaits_salt: bool,
}

/// One run of a function.
pub struct Job {
    pub name: FunctionName,
    pub call: Call,
    pub limit: Duration,
    pub runner: Runner,
    run: u64,
}

impl Runs {
    pub fn new(seed: u64) -> Self {
        let jitter = Jitter::new(seed);
        Self { slots: BTreeMap::new(), running: BTreeMap::new(), runs_started: 0, jitter, awaits_salt: false }
    }

    pub(super) fn define(&mut self, merged: &Merged, pace: impl Fn(&FunctionName) -> Pace, now: Instant) {
        self.slots.retain(|name, _| merged.functions.contains_key(name));
        for (name, function) in &merged.functions {
            let slot =
                self.slots.entry(name.clone()).or_insert_with(|| Slot::new(function.clone(), pace(name)));
            slot.redefine(function.clone(), pace(name), now, &mut self.jitter);
        }
    }

    pub(super) fn slot(&self, name: &FunctionName) -> Option<&Slot> {
        self.slots.get(name)
    }

    /// Has the calls that `pick` picks run soon.
    pub fn rerun(&mut self, pick: impl Fn(&FunctionName, &Call) -> bool, now: Instant) {
        for (name, slot) in &mut self.slots {
            if slot.function.call().is_some_and(|call| pick(name, call)) {
                slot.rerun(now, &mut self.jitter);
            }
        }
    }

    /// Has every call run now, for someone who waits.
    pub fn rerun_urgently(&mut self) {
        self.slots.values_mut().for_each(Slot::rerun_urgently);
    }

    /// Brings back the markers that were deleted, which need no run.
    pub fn restore_markers(&mut self) {
        for slot in self.slots.values_mut().filter(|slot| slot.function.work == Work::Restricted) {
            slot.content = Some(Content::Restricted);
        }
    }

    /// Drops the values that `pick` picks, until each is next collected.
    pub fn delete(&mut self, pick: impl Fn(&FunctionName) -> bool, now: Instant) {
        for (_, slot) in self.slots.iter_mut().filter(|(name, _)| pick(name)) {
            slot.content = None;
            slot.postpone(now);
        }
    }

    /// Lets a value that was just sent stand for a whole interval.
    pub fn make_way(&mut self, name: &FunctionName, now: Instant) {
        if let Some(slot) = self.slots.get_mut(name).filter(|slot| slot.turn != Turn::Never) {
            slot.postpone(now);
        }
    }

    /// Starts what is due and has room, the longest waiting first.
    pub fn start_due(&mut self, now: Instant) -> Vec<Job> {
        let mut room = Runner::ALL.map(|runner| self.room(runner));
        let mut due: Vec<_> = (self.slots.iter_mut())
            .filter_map(|(name, slot)| match slot.turn {
                Turn::Now { .. } => Some((None, name, slot)),
                Turn::At(due) if due <= now => Some((Some(due), name, slot)),
                _ => None,
            })
            .collect();
        due.sort_by_key(|(due, ..)| *due);
        let mut jobs = Vec::new();
        for (_, name, slot) in due {
            let (Some(call), room @ 1..) = (slot.function.call(), &mut room[slot.runner as usize]) else {
                continue;
            };
            *room -= 1;
            self.runs_started += 1;
            let (run, runner) = (self.runs_started, slot.runner);
            self.running.insert(run, runner);
            jobs.push(Job { name: name.clone(), call: call.clone(), limit: slot.pace.timeout, runner, run });
            let is_urgent = slot.turn == Turn::Now { is_urgent: true };
            slot.turn = Turn::Running { run, started: now, is_urgent, again: false };
        }
        jobs
    }

    /// A function whose runner is full waits for a run to end instead.
    pub fn next_due(&self) -> Option<Instant> {
        let room = Runner::ALL.map(|runner| self.room(runner));
        let times = self.slots.values().filter_map(|slot| match slot.turn {
            Turn::At(due) if room[slot.runner as usize] > 0 => Some(due),
            _ => None,
        });
        times.min()
    }

    /// Frees a run's place, and says whether its outcome is still wanted.
    pub(super) fn end(&mut self, job: &Job) -> bool {
        self.running.remove(&job.run);
        self.slot(&job.name)
            .is_some_and(|slot| matches!(slot.turn, Turn::Running { run, .. } if run == job.run))
    }

    pub(super) fn hand_to_salt(&mut self, name: &FunctionName, now: Instant) {
        if let Some(slot) = self.slots.get_mut(name) {
            slot.hand_to_salt(now, &mut self.jitter);
        }
    }

    pub(super) fn finish(
        &mut self,
        name: &FunctionName,
        outcome: Result<Content, String>,
        unix_time: u64,
    ) -> Option<HealthChange> {
        self.slots.get_mut(name)?.finish(outcome, unix_time, &mut self.jitter)
    }

    /// Has a function run no more.
    pub fn retire(&mut self, name: &FunctionName) {
        if let Some(slot) = self.slots.get_mut(name) {
            slot.turn = Turn::Never;
        }
    }

    pub fn is_busy(&self, name: &FunctionName) -> bool {
        self.slot(name).is_some_and(|slot| matches!(slot.turn, Turn::Now { .. } | Turn::Running { .. }))
    }

    /// The size of the value that the agent itself has collected under a name.
    pub(super) fn collected_bytes(&self, name: &FunctionName) -> usize {
        let slot = self.slot(name).filter(|slot| slot.function.call().is_some());
        slot.and_then(|slot| slot.content.as_ref()).map_or(0, limits::size)
    }

    fn room(&self, runner: Runner) -> usize {
        if runner == Runner::Salt && self.awaits_salt {
            return 0;
        }
        runner.width().saturating_sub(self.running.values().filter(|running| **running == runner).count())
    }
}
