//! Decides when Consul has time for another read. No I/O, and no clock of its own.
//!
//! One change wakes every watch of it at once, and their reads would queue in front of the agents' renewals. So a
//! read starts with a probe, which costs Consul as little as a renewal and waits in the same queue. While probes are
//! slow, the read is put off. Many watches then take turns, without knowing of each other.

use std::time::Duration;

use consul_mine_client::Backoff;
use tokio::time::Instant;

/// The least time between two reads in a mine that stays busy.
const MIN_REST: Duration = Duration::from_millis(100);
/// This many reads may follow each other more closely, so that a neighbour's change does not delay the next one.
const BURST: u32 = 3;
/// A probe that takes longer than this has queued, even if none was ever quicker.
const FURTHEST: Duration = Duration::from_millis(150);
/// By how much a probe may miss the quickest on a machine that has time.
const NOISE: Duration = Duration::from_millis(40);
const MAX_PROBE_SPACING: Duration = Duration::from_secs(4);
/// A read is put off in proportion to its size, so that a watch of a few hosts stays prompt.
const PATIENCE_PER_KEY: Duration = Duration::from_millis(20);
const MAX_PATIENCE: Duration = Duration::from_secs(60);
/// For a first read, whose size is not known. Many watches may start together.
const MAX_FIRST_PATIENCE: Duration = Duration::from_secs(10);

pub struct Pace {
    quickest_probe: Duration,
    /// The size of the last read.
    keys: Option<usize>,
    put_off: Option<PutOff>,
    /// When the reads so far would have been over, had each rested for [`MIN_REST`].
    rested_at: Option<Instant>,
}

struct PutOff {
    /// The read then goes ahead, however slow Consul is.
    until: Instant,
    backoff: Backoff,
}

impl Default for Pace {
    fn default() -> Self {
        Self { quickest_probe: FURTHEST, keys: None, put_off: None, rested_at: None }
    }
}

impl Pace {
    /// How long to wait before the next probe, given how long this one took. `None` to read now.
    pub fn delay(&mut self, probe: Duration, now: Instant, chance: f64) -> Option<Duration> {
        self.quickest_probe = self.quickest_probe.min(probe);
        let lag = probe.saturating_sub(self.quickest_probe.mul_f64(1.5) + NOISE);
        let mut put_off = self.put_off.take().unwrap_or_else(|| {
            let patience = match self.keys {
                Some(keys) => PATIENCE_PER_KEY.mul_f64(keys as f64).max(lag * 2).min(MAX_PATIENCE),
                None => (lag * 10).min(MAX_FIRST_PATIENCE),
            };
            let until = now + patience.mul_f64(0.5 + chance / 2.0);
            PutOff { until, backoff: Backoff::new(MAX_PROBE_SPACING) }
        });
        if lag.is_zero() || now >= put_off.until {
            return None;
        }
        let delay = (put_off.backoff.next(chance) + lag).min(put_off.until - now);
        self.put_off = Some(put_off);
        Some(delay)
    }

    /// How long to rest after a read, to leave Consul at least half of the time.
    pub fn rest(&mut self, started: Instant, now: Instant, chance: f64) -> Duration {
        let rested_at = *self.rested_at.insert(self.rested_at.map_or(now, |at| at.max(now)) + MIN_REST);
        let owed = (rested_at - now).saturating_sub(MIN_REST * BURST);
        (now - started).max(owed).mul_f64(1.0 + chance / 2.0)
    }

    /// Notes how many keys a whole read takes.
    pub fn note_size(&mut self, keys: usize) {
        self.keys = Some(keys);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// How long a read of this many keys is put off, when the probes take these times and then the last for ever.
    fn put_off(keys: usize, usual: u32, probes: &[u32], chance: f64) -> Duration {
        let (mut pace, start) = (Pace::default(), Instant::now());
        pace.delay(MS * usual, start, chance);
        pace.note_size(keys);
        let mut now = start;
        for probe in probes.iter().chain(probes.last().into_iter().cycle()) {
            let Some(delay) = pace.delay(MS * *probe, now, chance) else { break };
            now += delay;
        }
        now - start
    }

    #[test]
    fn a_consul_that_has_time_is_read_at_once_even_far_away() {
        assert_eq!(put_off(10_000, 1, &[30], 1.0), Duration::ZERO);
        assert_eq!(put_off(10_000, 120, &[200], 1.0), Duration::ZERO);
    }

    #[test]
    fn a_few_reads_may_follow_each_other_closely_but_no_stream_of_them() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let mut now = start;
        let mut read = || {
            now += MS + pace.rest(now, now + MS, 0.0);
            now - start
        };
        assert_eq!([read(), read(), read()], [MS * 2, MS * 4, MS * 6]);
        assert!((0..50).map(|_| read()).last().unwrap() >= MIN_REST * 50);
    }

    #[test]
    fn one_slow_probe_costs_little() {
        assert!((MS * 200..MS * 400).contains(&put_off(10_000, 1, &[150, 2], 1.0)));
    }

    #[test]
    fn a_consul_that_stays_slow_is_read_late_by_size_and_by_chance() {
        assert_eq!(put_off(10_000, 1, &[300], 1.0), MAX_PATIENCE);
        assert_eq!(put_off(10_000, 1, &[300], 0.0), MAX_PATIENCE / 2);
        assert!(put_off(3, 1, &[300], 1.0) < MS * 600);
    }
}
