//! From the outcomes of the checks to a verdict. No I/O.

use std::time::Duration;

/// A ready host goes out at this many failures in a row, so that one slow check does not flap it.
const FAILURES_TO_GO_OUT: u32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outcome {
    Passed,
    Failed(String),
    /// Consul could not be asked, which says nothing about the application.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// No check has ended yet, so the host is not served.
    Unchecked,
    Ready,
    /// `reason` is that of the first failure: a change of it would be a write to Consul.
    Unready {
        since: u64,
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Readiness {
    pub verdict: Verdict,
    /// When the last check that passed began, since 1970.
    pub passed_at: Option<Duration>,
    failures: u32,
}

impl Readiness {
    pub(super) fn new(verdict: Verdict) -> Self {
        Self { verdict, passed_at: None, failures: 0 }
    }

    /// Takes the outcome of a check that `began` at this time since 1970. True if the verdict changes.
    pub(super) fn take(&mut self, outcome: Outcome, began: Duration) -> bool {
        let verdict = match (outcome, &self.verdict) {
            (Outcome::Passed, _) => {
                self.failures = 0;
                self.passed_at = Some(began);
                Verdict::Ready
            }
            (Outcome::Failed(_), Verdict::Ready) if self.failures + 1 < FAILURES_TO_GO_OUT => {
                self.failures += 1;
                return false;
            }
            (Outcome::Unknown(_), Verdict::Ready) | (_, Verdict::Unready { .. }) => return false,
            (Outcome::Failed(reason) | Outcome::Unknown(reason), _) => {
                Verdict::Unready { since: began.as_secs(), reason }
            }
        };
        let is_new = verdict != self.verdict;
        self.verdict = verdict;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays passes (`+`), failures (`-`) and unknowns (`?`), and shows after each whether the host is ready.
    fn play(before: Verdict, checks: &str) -> String {
        let mut readiness = Readiness::new(before);
        let verdicts = checks.chars().map(|check| {
            let outcome = match check {
                '+' => Outcome::Passed,
                '-' => Outcome::Failed("it failed".into()),
                _ => Outcome::Unknown("no Consul".into()),
            };
            readiness.take(outcome, Duration::ZERO);
            if readiness.verdict == Verdict::Ready { 'y' } else { 'n' }
        });
        verdicts.collect()
    }

    #[test]
    fn a_host_is_not_ready_before_its_first_pass() {
        assert_eq!(play(Verdict::Unchecked, "?-+"), "nny");
    }

    #[test]
    fn one_failure_does_not_take_a_host_out_and_two_do() {
        assert_eq!(play(Verdict::Ready, "-+-+--+"), "yyyyyny");
    }

    #[test]
    fn an_outage_of_consul_changes_nothing() {
        assert_eq!(play(Verdict::Ready, "???--???"), "yyyynnnn");
    }
}
