//! The keeper's metrics, in Prometheus's text format. No I/O.

use std::collections::BTreeSet;
use std::fmt;

use consul_mine_cli::printable;
use consul_mine_keeper::{Counts, Event, Keeper};
use consul_mine_layout::{HostId, State};

/// Of one keeper for each datacenter. Their hosts are added up.
#[derive(Debug)]
pub struct Metrics {
    rounds: Vec<Option<Round>>,
    forgotten: usize,
}

#[derive(Clone, Debug)]
struct Round {
    counts: Counts,
    is_holding: bool,
    /// Empty if there is no other datacenter to compare them with.
    live: Vec<HostId>,
}

impl Metrics {
    pub fn new(keepers: usize) -> Self {
        Self { rounds: vec![None; keepers], forgotten: 0 }
    }

    pub fn update(&mut self, number: usize, keeper: &Keeper, round_worked: bool, now: u64) {
        let (fleet, has_others) = (keeper.fleet(), self.rounds.len() > 1);
        let round = || Round {
            counts: fleet.counts(now),
            is_holding: keeper.hold().is_some(),
            live: fleet.live_ids().filter(|_| has_others).cloned().collect(),
        };
        self.rounds[number] = round_worked.then(round);
        self.forgotten += keeper.events().iter().filter(|event| matches!(event, Event::Forgot(_))).count();
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounds: Option<Vec<_>> = self.rounds.iter().map(Option::as_ref).collect();
        gauge(
            f,
            "keeper_up",
            "Whether the keeper's last round with Consul worked.",
            rounds.is_some().into(),
        )?;
        heading(f, "forgotten_hosts_total", "counter", "Hosts that this keeper has forgotten.")?;
        writeln!(f, "consul_mine_forgotten_hosts_total {}", self.forgotten)?;
        // Old counts, or a part of them, must not pass for today's.
        let Some(rounds) = rounds else { return Ok(()) };
        let sum =
            |count: &dyn Fn(&Counts) -> usize| rounds.iter().map(|round| count(&round.counts)).sum::<usize>();

        let is_holding = rounds.iter().any(|round| round.is_holding);
        gauge(f, "keeper_holding", "Whether an outage keeps the keeper from erasing.", is_holding.into())?;
        heading(f, "hosts", "gauge", "Hosts in each state.")?;
        for state in State::ALL {
            let hosts = sum(&|counts| counts.states.get(&state).copied().unwrap_or(0));
            writeln!(f, "consul_mine_hosts{{state=\"{state}\"}} {hosts}")?;
        }
        heading(f, "failing_hosts", "gauge", "Live hosts on which a function fails, or may not be written.")?;
        for name in rounds.iter().flat_map(|round| round.counts.failing.keys()).collect::<BTreeSet<_>>() {
            let hosts = sum(&|counts| counts.failing.get(name).copied().unwrap_or(0));
            writeln!(f, "consul_mine_failing_hosts{{function=\"{}\"}} {hosts}", label(name.as_str()))?;
        }
        let mut seen = BTreeSet::new();
        let twice: BTreeSet<_> =
            rounds.iter().flat_map(|round| &round.live).filter(|id| !seen.insert(*id)).collect();
        let troubles = [
            ("unindexed_hosts", "Live hosts that the grain index does not cover.", sum(&|own| own.unindexed)),
            (
                "withholding_hosts",
                "Live hosts that withhold a grain which others publish.",
                sum(&|own| own.withholding),
            ),
            ("duplicate_hosts", "Ids that are live in several of the keeper's datacenters.", twice.len()),
            (
                "publishing_less_hosts",
                "Live hosts that stopped publishing something other than kernelparams at an upgrade.",
                sum(&|own| own.publishing_less),
            ),
            ("overdue_hosts", "Hosts that a keeper should have forgotten by now.", sum(&|own| own.overdue)),
        ];
        troubles.into_iter().try_for_each(|(name, help, hosts)| gauge(f, name, help, hosts))
    }
}

fn gauge(f: &mut fmt::Formatter<'_>, name: &str, help: &str, value: usize) -> fmt::Result {
    heading(f, name, "gauge", help)?;
    writeln!(f, "consul_mine_{name} {value}")
}

fn heading(f: &mut fmt::Formatter<'_>, name: &str, kind: &str, help: &str) -> fmt::Result {
    writeln!(f, "# HELP consul_mine_{name} {help}\n# TYPE consul_mine_{name} {kind}")
}

/// A host chooses its functions' names. Two names must not become one label, which would fail the scrape,
/// so a backslash is doubled before control characters are spelled with one.
fn label(name: &str) -> String {
    printable(&name.replace('\\', r"\\")).replace('\\', r"\\").replace('"', r#"\""#)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_label() {
        assert_eq!(label("a\"} 1\nb\u{1b}"), r#"a\"} 1\\nb\\u001b"#);
        assert_ne!(label("\n"), label(r"\n"));
    }

    #[test]
    fn no_count_is_given_without_consul() {
        let text = Metrics::new(1).to_string();
        assert!(text.contains("\nconsul_mine_keeper_up 0\n") && !text.contains("consul_mine_hosts"));
    }
}
