//! Whether hosts that Consul has lost are still on their way back, so that an answer would be short.
//!
//! The `mine_get` macro repeats this rule. Both run the cases of `tests/fixtures/refill.json`.

use serde::{Deserialize, Serialize};

/// This many hosts can come back at the same time by chance.
const FEW: usize = 3;

/// The value of `returned/<id>`, which a host keeps for a few seconds after it has made good a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Return {
    pub cause: Cause,
    /// Whether the host's copies outlast its session. If not, nothing shows that hosts like it are missing.
    pub remembered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Its keys were there, in an earlier state.
    Restored,
    /// Its live keys were gone.
    Expired,
    /// Its copies were gone too.
    Wiped,
}

/// The hosts that match a target, or those of the whole mine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Counts {
    pub live: usize,
    /// Those of the live ones whose marker says [`Cause::Expired`].
    pub returned: usize,
    /// Those that are down. Nothing says since when.
    pub missing: usize,
}

impl Return {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    pub fn to_bytes(self) -> Vec<u8> {
        serde_json::to_vec(&self).expect("a marker has only text keys")
    }
}

impl Counts {
    /// The missing may have been dead for a day, so it takes many returns to show that they were lost together.
    fn were_lost_together(self) -> bool {
        let Self { live, returned, missing } = self;
        let is_large_part = returned > FEW && 5 * (returned + missing) >= live + missing;
        missing > 0 && (2 * returned > live || is_large_part)
    }
}

/// What [`is_refilling`] gives for any counts, if the mine's markers decide that alone.
pub fn by_markers(markers: &[Return]) -> Option<bool> {
    match markers.iter().map(|marker| marker.cause).max() {
        None | Some(Cause::Restored) => Some(false),
        Some(Cause::Expired) => None,
        Some(Cause::Wiped) => Some(true),
    }
}

/// `markers` are those of the whole mine.
pub fn is_refilling(markers: &[Return], matching: Counts, fleet: Counts) -> bool {
    by_markers(markers).unwrap_or_else(|| {
        let unremembered =
            markers.iter().filter(|marker| marker.cause == Cause::Expired && !marker.remembered).count();
        matching.were_lost_together()
            || (matching.missing > 0 && fleet.were_lost_together())
            || (unremembered >= 2 && 2 * unremembered > fleet.live)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Deserialize)]
    struct Case {
        name: String,
        markers: Vec<Return>,
        matching: Counts,
        fleet: Counts,
        refill: bool,
    }

    #[test]
    fn follows_the_shared_cases() {
        let cases: Vec<Case> =
            serde_json::from_str(include_str!("../../../tests/fixtures/refill.json")).unwrap();
        for case in cases {
            assert_eq!(is_refilling(&case.markers, case.matching, case.fleet), case.refill, "{}", case.name);
        }
    }
}
