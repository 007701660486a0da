//! Capped, jittered backoff.
//!
//! The `backoff` crate is unmaintained (RUSTSEC-2025-0012). No other file names it, so that replacing it
//! is a change to this one.

use std::time::Duration;

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

#[derive(Debug)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// Delays that start near 0.2 s, double, and stay under `cap`.
    pub fn new(cap: Duration) -> Self {
        let backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(Duration::from_millis(200))
            .with_multiplier(2.0)
            .with_randomization_factor(0.0)
            .with_max_interval(cap)
            .with_max_elapsed_time(None)
            .build();
        Self(backoff)
    }

    /// The next delay: from half the current step to all of it. The caller draws `chance` from 0 to 1,
    /// since the crate's own jitter cannot be seeded.
    pub fn next(&mut self, chance: f64) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval).mul_f64(0.5 + chance / 2.0)
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_to_its_cap_and_starts_over() {
        let mut backoff = Backoff::new(Duration::from_secs(1));
        let millis: Vec<_> = (0..5).map(|_| backoff.next(1.0).as_millis()).collect();
        assert_eq!(millis, [200, 400, 800, 1000, 1000]);
        backoff.reset();
        assert_eq!(backoff.next(0.0).as_millis(), 100);
    }
}
