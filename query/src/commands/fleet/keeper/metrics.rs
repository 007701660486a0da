//! The keeper's metrics, in Prometheus's text format. No I/O.

use std::fmt;

use consul_mine_cli::printable;
use consul_mine_keeper::{Event, Keeper, Tally};
use consul_mine_layout::State;

#[derive(Debug, Default)]
pub struct Metrics {
    /// `None` while Consul cannot be read, so that old counts never pass for today's.
    tally: Option<Tally>,
    is_holding: bool,
    forgotten: usize,
}

impl Metrics {
    pub fn update(&mut self, keeper: &Keeper, round_worked: bool) {
        self.tally = round_worked.then(|| keeper.census().tally());
        self.is_holding = keeper.hold().is_some();
        self.forgotten += keeper.events().iter().filter(|event| matches!(event, Event::Forgot(_))).count();
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        heading(f, "keeper_up", "gauge", "Whether the keeper's last round with Consul worked.")?;
        writeln!(f, "consul_mine_keeper_up {}", u8::from(self.tally.is_some()))?;
        heading(f, "forgotten_hosts_total", "counter", "Hosts that this keeper has forgotten.")?;
        writeln!(f, "consul_mine_forgotten_hosts_total {}", self.forgotten)?;
        let Some(tally) = &self.tally else { return Ok(()) };

        heading(f, "keeper_holding", "gauge", "Whether an outage keeps the keeper from erasing.")?;
        writeln!(f, "consul_mine_keeper_holding {}", u8::from(self.is_holding))?;
        heading(f, "hosts", "gauge", "Hosts in each state.")?;
        for state in State::ALL {
            writeln!(f, "consul_mine_hosts{{state=\"{state}\"}} {}", tally.states.get(&state).unwrap_or(&0))?;
        }
        heading(f, "failing_hosts", "gauge", "Live hosts on which a function fails, or may not be written.")?;
        for (name, hosts) in &tally.failing {
            writeln!(f, "consul_mine_failing_hosts{{function=\"{}\"}} {hosts}", label(name.as_str()))?;
        }
        heading(f, "unindexed_hosts", "gauge", "Live hosts that the grain index does not cover.")?;
        writeln!(f, "consul_mine_unindexed_hosts {}", tally.unindexed)
    }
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
        let text = Metrics::default().to_string();
        assert!(text.contains("\nconsul_mine_keeper_up 0\n") && !text.contains("consul_mine_hosts"));
    }
}
