//! Lets an answer stop changing before it is shown. No I/O, and no clock of its own.

use std::time::Duration;

use tokio::time::Instant;

use super::Draft;

const DEFAULT_PERIOD: Duration = Duration::from_millis(250);
/// An answer that never stops changing is shown after this many periods.
const MAX_PERIODS: u32 = 10;

pub struct Settle {
    /// `None` for the default, under which the first change after a quiet time need not wait.
    period: Option<Duration>,
    pending: Option<Pending>,
    last_change: Option<Instant>,
}

struct Pending {
    draft: Draft,
    first_change: Instant,
    due: Instant,
}

impl Settle {
    pub fn new(period: Option<Duration>) -> Self {
        Self { period, pending: None, last_change: None }
    }

    /// Offers a draft while no answer has been shown. It is due `at`, unless the same one was due earlier.
    pub fn offer_first(&mut self, draft: Draft, at: Instant) {
        let due = self.pending.as_ref().map_or(at, |pending| pending.due.min(at));
        self.pending = Some(Pending { draft, first_change: at, due });
    }

    /// Offers a draft that differs from the answer that is shown.
    pub fn offer(&mut self, draft: Draft, must_settle: bool, now: Instant) {
        if let Some(pending) = self.pending.as_mut().filter(|pending| pending.draft.text == draft.text) {
            pending.draft = draft;
            return;
        }
        let period = self.period.unwrap_or(DEFAULT_PERIOD);
        let was_quiet = self.last_change.replace(now).is_none_or(|at| at + period <= now);
        let first_change = self.pending.as_ref().map_or(now, |pending| pending.first_change);
        let is_prompt = was_quiet && !must_settle && self.period.is_none();
        let due = if is_prompt { now } else { (now + period).min(first_change + period * MAX_PERIODS) };
        self.pending = Some(Pending { draft, first_change, due });
    }

    pub fn cancel(&mut self) {
        self.pending = None;
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.pending.as_ref().map(|pending| pending.due)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Draft> {
        self.pending.take_if(|pending| pending.due <= now).map(|pending| pending.draft)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which answers show, if one is offered every 100 ms for each letter. A space offers none,
    /// and a capital has to settle.
    fn shown_at(period: Option<u64>, texts: &str) -> Vec<u64> {
        let (mut settle, start) = (Settle::new(period.map(Duration::from_millis)), Instant::now());
        let is_shown = |ms: &u64| {
            let now = start + Duration::from_millis(*ms);
            if let Some(text) =
                texts.chars().nth(*ms as usize / 100).filter(|c| ms.is_multiple_of(100) && *c != ' ')
            {
                let draft = Draft { text: text.into(), hosts: 1, warnings: Vec::new() };
                settle.offer(draft, text.is_uppercase(), now);
            }
            settle.take_due(now).is_some()
        };
        (0..3000).step_by(50).filter(is_shown).collect()
    }

    #[test]
    fn the_first_change_after_a_quiet_time_shows_at_once_and_those_that_follow_are_gathered() {
        assert_eq!(shown_at(None, "abcc      d"), [0, 450, 1000]);
    }

    #[test]
    fn a_loss_always_waits_and_so_does_any_change_under_a_given_period() {
        assert_eq!(shown_at(None, "A"), [250]);
        assert_eq!(shown_at(Some(250), "abb"), [350]);
        assert_eq!(shown_at(Some(0), "aB"), [0, 100]);
    }

    #[test]
    fn an_answer_that_never_settles_is_still_shown() {
        assert_eq!(shown_at(None, &"ab".repeat(15)), [0, 2600]);
    }
}
