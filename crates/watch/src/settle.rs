//! Lets an answer stop changing before it is shown. No I/O, and no clock of its own.

use std::time::Duration;

use tokio::time::Instant;

/// An answer that never stops changing is shown after this many times the settling time.
pub const MAX_SETTLES: u32 = 10;

pub struct Draft {
    pub text: String,
    /// What `--min-hosts` is held against.
    pub hosts: usize,
}

#[derive(Default)]
pub struct Settle(Option<Pending>);

struct Pending {
    draft: Draft,
    first_change: Instant,
    last_change: Instant,
}

impl Settle {
    pub fn offer(&mut self, draft: Draft, now: Instant) {
        let pending = match self.0.take() {
            Some(pending) if pending.draft.text == draft.text => Pending { draft, ..pending },
            Some(pending) => Pending { draft, last_change: now, ..pending },
            None => Pending { draft, first_change: now, last_change: now },
        };
        self.0 = Some(pending);
    }

    /// When the draft will have stayed the same for `period`.
    pub fn deadline(&self, period: Duration) -> Option<Instant> {
        let pending = self.0.as_ref()?;
        Some((pending.last_change + period).min(pending.first_change + period * MAX_SETTLES))
    }

    pub fn take(&mut self) -> Option<Draft> {
        self.0.take().map(|pending| pending.draft)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the answer settles, if it is each of these texts in turn, 100 ms apart.
    fn settles_at(texts: impl Iterator<Item = char>) -> u128 {
        let (mut settle, start) = (Settle::default(), Instant::now());
        for (step, text) in (0..).zip(texts) {
            settle.offer(Draft { text: text.into(), hosts: 1 }, start + Duration::from_millis(100) * step);
        }
        (settle.deadline(Duration::from_millis(250)).unwrap() - start).as_millis()
    }

    #[test]
    fn a_burst_settles_after_its_last_real_change() {
        assert_eq!(settles_at("abb".chars()), 350);
    }

    #[test]
    fn an_answer_that_never_settles_is_still_shown() {
        assert_eq!(settles_at("ab".chars().cycle().take(40)), 2500);
    }
}
