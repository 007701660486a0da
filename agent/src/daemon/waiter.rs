//! A client that waits for its change to reach Consul. No I/O.

use std::time::Duration;

use consul_mine_cli::{Failure, Kind};
use consul_mine_layout::FunctionName;
use consul_mine_publish::{Publication, Report};
use tokio::time::Instant;

use super::health;
use crate::control::{Reply, Status};
use crate::host::Host;

/// A denial seldom passes, so it gets only the time of one more try.
const DENIED_PATIENCE: Duration = Duration::from_secs(1);
const STATUS_PATIENCE: Duration = Duration::from_secs(2);

pub struct Waiter {
    purpose: Purpose,
    asked: Instant,
    timeout: Duration,
    /// The order that carries the change, once the functions have run.
    revision: Option<u64>,
}

pub enum Purpose {
    /// Checks Consul first, so that a status never vouches for keys that are gone.
    Status,
    /// `refusals` are the parts of the change that were turned down. `functions` have to succeed.
    Change { functions: Vec<FunctionName>, refusals: Vec<String> },
}

impl Waiter {
    pub fn new(purpose: Purpose, asked: Instant, timeout: Duration) -> Self {
        let timeout = if matches!(purpose, Purpose::Status) { timeout.min(STATUS_PATIENCE) } else { timeout };
        Self { purpose, asked, timeout, revision: None }
    }

    /// Takes `revision` as its own if it is ready for one, and says whether it did.
    pub fn claim(&mut self, host: &Host, revision: u64) -> bool {
        let ready = self.revision.is_none() && self.still_running(host).is_none();
        if ready {
            self.revision = Some(revision);
        }
        ready
    }

    pub fn deadline(&self, host: &Host, report: &Report) -> Instant {
        let patience = match (health::obstacle(host, report), &self.purpose) {
            (Some(_), Purpose::Status) => Duration::ZERO,
            _ if host.awaits_salt() => self.timeout,
            _ if !host.missing_grains().is_empty() || report.state() == Publication::Evicted => {
                Duration::ZERO
            }
            (Some(Failure { kind: Kind::Denied, .. }), _) => self.timeout.min(DENIED_PATIENCE),
            _ => self.timeout,
        };
        self.asked + patience
    }

    /// `None` while it has to go on waiting.
    pub fn outcome(&self, host: &Host, report: &Report, now: Instant) -> Option<Result<(), Failure>> {
        let is_confirmed = self.revision.is_some() && report.confirmed >= self.revision;
        if !is_confirmed && now < self.deadline(host, report) {
            return None;
        }
        let obstacle = (!is_confirmed).then(|| {
            let slow = match self.still_running(host) {
                Some(name) => Failure::new(Kind::No, format!("{name} is still running")),
                None => Failure::new(Kind::Unavailable, "Consul did not answer in time"),
            };
            health::obstacle(host, report).unwrap_or(slow)
        });
        let Purpose::Change { functions, refusals } = &self.purpose else {
            return Some(obstacle.map_or(Ok(()), Err));
        };
        let late = obstacle.map(|Failure { kind, message }| {
            Failure::new(
                kind,
                format!("the agent has the change and will publish it when it can, but {message}"),
            )
        });
        let refusals = refusals.iter().map(Failure::usage);
        let problems = functions.iter().filter_map(|name| health::function_problem(host, report, name));
        let failures: Vec<_> = refusals.chain(late).chain(problems).collect();
        let Some(first) = failures.first() else { return Some(Ok(())) };
        let messages: Vec<_> = failures.iter().map(|failure| failure.message.as_str()).collect();
        Some(Err(Failure::new(first.kind, messages.join("\n"))))
    }

    /// `status` gets the agent's account whatever the outcome.
    pub fn reply(&self, outcome: Result<(), Failure>, mut status: Status) -> Reply {
        match (outcome, &self.purpose) {
            (Err(failure), Purpose::Change { .. }) => return Err(failure),
            (Err(failure), Purpose::Status) if !status.problems.contains(&failure) => {
                status.problems.insert(0, failure)
            }
            _ => {}
        }
        Ok(status)
    }

    fn still_running(&self, host: &Host) -> Option<&FunctionName> {
        match &self.purpose {
            Purpose::Status => None,
            Purpose::Change { functions, .. } => functions.iter().find(|name| host.runs.is_busy(name)),
        }
    }
}
