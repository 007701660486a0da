//! The wall clock, and what the kernel knows of this boot.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::unistd::{SysconfVar, sysconf};

pub fn unix_millis() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// The time since the boot, which no step of the wall clock changes.
pub fn uptime_ms() -> Option<u64> {
    let seconds: f64 = fs::read_to_string("/proc/uptime").ok()?.split_whitespace().next()?.parse().ok()?;
    Some((seconds * 1000.0) as u64)
}

/// sysinfo gives whole seconds, and a state restarts a minion sooner than that after it edits its config.
pub fn process_age_ms(pid: u64) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // `starttime` is the 20th field after the name, which may itself hold spaces.
    let start_ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    let ticks_a_second = u64::try_from(sysconf(SysconfVar::CLK_TCK).ok()??).ok()?;
    Some(uptime_ms()?.saturating_sub((start_ticks * 1000).checked_div(ticks_a_second)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_dated_by_its_start() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        assert!(process_age_ms(child.id().into()) <= process_age_ms(std::process::id().into()));
        assert!(process_age_ms(child.id().into()).is_some_and(|age| age < 60_000));
        child.wait().unwrap();
        assert_eq!(process_age_ms(u64::MAX), None);
    }
}
