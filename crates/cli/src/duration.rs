//! Lengths of time and moments, as people write and read them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
/// The last second of the year 9999, past which RFC 3339 has no form.
const LATEST: u64 = 253_402_300_799;

/// Reads `500ms`, `15s`, `1h 30m`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    match duration {
        None => Err(format!("`{text}` is no length of time; write it like 500ms, 15s, 2m or 1h")),
        Some(duration) if duration > LONGEST => Err(format!("`{text}` is longer than a year")),
        Some(duration) => Ok(duration),
    }
}

pub fn format_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// Now, in seconds since 1970.
pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

/// Seconds since 1970, as a time in UTC.
pub fn format_time(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds.min(LATEST))).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_write() {
        assert_eq!(
            ["90", "1m30s", " 90s", "90.0"].map(|text| parse_duration(text).unwrap().as_secs()),
            [90; 4]
        );
        for text in ["", "-1", "soon", "nan", "1e30", "9999y"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn shows_any_time() {
        assert_eq!(format_time(u64::MAX), "9999-12-31T23:59:59Z");
    }
}
