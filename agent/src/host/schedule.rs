//! One function's value, its health and its next run.

use std::time::Duration;

use consul_mine_publish::Content;
use tokio::time::Instant;

use super::merge::{Function, Work};
use crate::collect::Call;
use crate::config::Pace;
use crate::state::{Failing, Times};

/// A failing function is tried again this soon, however long its interval.
const RETRY: Duration = Duration::from_secs(60);
/// A fleet that starts or is edited together spreads its first calls to a master over this time.
const SPREAD_WITH_MASTER: Duration = Duration::from_secs(25);
/// Without a master there is less to spare: only what the functions themselves ask.
const SPREAD_WITHOUT_MASTER: Duration = Duration::from_secs(3);

/// The kinds of run. Each has its own bound, so that slow commands hold up no other kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Runner {
    Native,
    Command,
    Salt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    /// `is_urgent` when someone waits for it, so that not even `salt-call` is put off.
    Now {
        is_urgent: bool,
    },
    At(Instant),
    /// With `again`, what it reads has changed since it started.
    Running {
        run: u64,
        started: Instant,
        is_urgent: bool,
        again: bool,
    },
    Never,
}

/// The random part of the schedule.
#[derive(Clone)]
pub struct Jitter {
    rng: fastrand::Rng,
    pub has_master: bool,
}

impl Runner {
    pub const ALL: [Self; 3] = [Self::Native, Self::Command, Self::Salt];

    /// Whether a call needs Salt shows only when it is first tried.
    pub fn first_for(call: &Call) -> Self {
        if call.function == "cmd.run" { Self::Command } else { Self::Native }
    }

    pub fn width(self) -> usize {
        if self == Self::Salt { 1 } else { 32 }
    }

    pub fn interval(self, pace: Pace) -> Duration {
        if self == Self::Salt { pace.salt_interval } else { pace.interval }
    }
}

impl Jitter {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), has_master: false }
    }

    /// The wait before a `salt-call` that a whole fleet may have been set off to make.
    pub fn spread(&mut self, pace: Pace) -> Duration {
        let spread = if self.has_master { SPREAD_WITH_MASTER } else { SPREAD_WITHOUT_MASTER };
        spread.min(pace.salt_interval).mul_f64(self.rng.f64())
    }

    /// From the start of one run to that of the next, after this many `failures` in a row.
    pub fn pause(&mut self, runner: Runner, pace: Pace, failures: u32) -> Duration {
        let interval = runner.interval(pace);
        let pause = match (failures, runner) {
            (0, _) => interval,
            // A master that is in trouble is not asked every minute.
            (_, Runner::Salt) => interval.min(RETRY.saturating_mul(2u32.saturating_pow(failures - 1))),
            _ => interval.min(RETRY),
        };
        if runner == Runner::Salt { pause.mul_f64(1.0 - 0.1 * self.rng.f64()) } else { pause }
    }
}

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
