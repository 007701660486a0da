//! When a function runs, and how many run at once.

use std::time::Duration;

use tokio::time::Instant;

use crate::collect::Call;
use crate::config::Pace;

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
