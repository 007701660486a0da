//! One function's value, health and next run.

use consul_mine_publish::Content;
use tokio::time::Instant;

use super::merge::{Function, Work};
use super::schedule::{Jitter, Runner, Turn};
use crate::config::Pace;
use crate::state::{Failing, Times};

#[derive(Clone)]
pub struct Slot {
    pub function: Function,
    pub pace: Pace,
    /// `None` once it is deleted.
    pub content: Option<Content>,
    pub failing: Option<Failing>,
    pub times: Times,
    pub runner: Runner,
    pub turn: Turn,
    failures: u32,
}

/// What a run did to a function's health.
#[derive(Clone, Debug, PartialEq)]
pub enum HealthChange {
    BeganFailing(String),
    Recovered,
}

impl Slot {
    pub fn new(function: Function, pace: Pace) -> Self {
        let (content, failing, times) = match &function.work {
            Work::Run(_) => (Some(Content::Pending), None, Times::default()),
            Work::Reported { content, failing, times } => (content.clone(), failing.clone(), *times),
            Work::Restricted => (Some(Content::Restricted), None, Times::default()),
        };
        let (runner, turn) = match function.call() {
            Some(call) => (Runner::first_for(call), Turn::Now { is_urgent: false }),
            None => (Runner::Native, Turn::Never),
        };
        Self { function, pace, content, failing, times, runner, turn, failures: 0 }
    }

    /// Takes on a definition. If the call is the same, its value stays and so does a run in progress.
    pub fn redefine(&mut self, function: Function, pace: Pace, now: Instant, jitter: &mut Jitter) {
        let is_same_call = function.call().is_some() && function.call() == self.function.call();
        if !is_same_call && function != self.function {
            *self = Self::new(function, pace);
            return;
        }
        let is_repaced = (self.runner.interval(pace), pace.timeout)
            != (self.runner.interval(self.pace), self.pace.timeout);
        let has_new_source = function.source != self.function.source;
        (self.function, self.pace) = (function, pace);
        if is_repaced || has_new_source {
            self.rerun(now, jitter);
        }
    }

    pub fn rerun(&mut self, now: Instant, jitter: &mut Jitter) {
        match &mut self.turn {
            Turn::At(due) if self.runner == Runner::Salt => *due = (now + jitter.spread(self.pace)).min(*due),
            Turn::At(_) => self.turn = Turn::Now { is_urgent: false },
            Turn::Running { again, .. } => *again = true,
            Turn::Now { .. } | Turn::Never => {}
        }
    }

    pub fn rerun_urgently(&mut self) {
        match &mut self.turn {
            Turn::Running { again, is_urgent, .. } => (*again, *is_urgent) = (true, true),
            Turn::At(_) | Turn::Now { .. } => self.turn = Turn::Now { is_urgent: true },
            Turn::Never => {}
        }
    }

    /// Puts the next run a whole interval away. A run in progress is disowned.
    pub fn postpone(&mut self, now: Instant) {
        if self.function.call().is_some() {
            self.turn = Turn::At(now + self.runner.interval(self.pace));
            (self.failing, self.failures) = (None, 0);
        }
    }

    /// The call turned out not to be native.
    pub fn hand_to_salt(&mut self, now: Instant, jitter: &mut Jitter) {
        self.runner = Runner::Salt;
        self.turn = match self.turn {
            Turn::Running { is_urgent: true, .. } => Turn::Now { is_urgent: true },
            _ => Turn::At(now + jitter.spread(self.pace)),
        };
    }

    /// Takes the outcome of the run in progress. A failure keeps the last good value.
    pub fn finish(
        &mut self,
        outcome: Result<Content, String>,
        unix_time: u64,
        jitter: &mut Jitter,
    ) -> Option<HealthChange> {
        let Turn::Running { started, again, is_urgent, .. } = self.turn else { return None };
        let has_changed = outcome.as_ref().is_ok_and(|content| self.content.as_ref() != Some(content));
        self.times = self.times.after_run(has_changed, unix_time);
        let earlier = self.failing.take();
        let change = match outcome {
            Ok(content) => {
                (self.content, self.failures) = (Some(content), 0);
                earlier.map(|_| HealthChange::Recovered)
            }
            Err(cause) => {
                self.failures = self.failures.saturating_add(1);
                self.failing = Some(Failing::after(earlier.as_ref(), cause.clone(), unix_time));
                earlier.is_none().then_some(HealthChange::BeganFailing(cause))
            }
        };
        self.turn = if again {
            Turn::Now { is_urgent }
        } else {
            Turn::At(started + jitter.pause(self.runner, self.pace, self.failures))
        };
        change
    }
}
