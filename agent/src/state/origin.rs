//! When a report was made, and by how old a process.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::unistd::{SysconfVar, sysconf};
use serde::{Deserialize, Serialize};

/// The times are in milliseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The kernel's id for the boot.
    pub boot: Option<String>,
    pub made_ms: u64,
    /// When the minion or `salt-call` started, which is when it read its config.
    pub process_started_ms: Option<u64>,
}

impl Origin {
    /// Of a report that the process `pid` makes now.
    pub fn now(pid: Option<u64>) -> Self {
        let made_ms = unix_millis();
        let process_started_ms = pid.and_then(age_ms).and_then(|age| made_ms.checked_sub(age));
        Self { boot: Some(boot_id()), made_ms, process_started_ms }
    }

    pub fn is_before_boot(&self, boot: &str) -> bool {
        self.boot.as_ref().is_some_and(|then| then != boot)
    }
}

pub fn unix_millis() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// sysinfo gives whole seconds, and a state restarts a minion sooner than that after it edits its config.
fn age_ms(pid: u64) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // `starttime` is the 20th field after the name, which may itself hold spaces.
    let start_ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    let ticks_a_second = u64::try_from(sysconf(SysconfVar::CLK_TCK).ok()??).ok()?;
    let uptime: f64 = fs::read_to_string("/proc/uptime").ok()?.split_whitespace().next()?.parse().ok()?;
    Some(((uptime * 1000.0) as u64).saturating_sub((start_ticks * 1000).checked_div(ticks_a_second)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_dated_by_its_start() {
        let before = unix_millis();
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let started = Origin::now(Some(child.id().into())).process_started_ms.unwrap();
        assert!((before - 1000..unix_millis() + 1000).contains(&started));
        child.wait().unwrap();
        assert_eq!(Origin::now(Some(u64::MAX)).process_started_ms, None);
    }
}
