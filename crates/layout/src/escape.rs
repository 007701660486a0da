//! Any text as one segment of a key, in characters that every Consul takes in a URL.

use std::borrow::Cow;
use std::fmt::Write;

pub fn escape(text: &str) -> String {
    match text {
        "" => "=".into(),
        "." => "=2E".into(),
        _ => escape_bytes(text),
    }
}

/// What the segment of every text that starts with `start` starts with.
pub fn escape_start(start: &str) -> String {
    // A first dot is escaped only when nothing follows it.
    if start == "." { String::new() } else { escape_bytes(start) }
}

fn escape_bytes(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut after_dot = false;
    for byte in text.bytes() {
        if is_plain(byte) && !(after_dot && byte == b'.') {
            out.push(char::from(byte));
        } else {
            let _ = write!(out, "={byte:02X}");
        }
        after_dot = byte == b'.';
    }
    out
}

/// Every character that a segment can start with.
pub fn initials() -> impl Iterator<Item = char> {
    (0..=127).filter(|byte| is_plain(*byte) || *byte == b'=').map(char::from)
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-')
}

/// The text of a segment. `None` unless [`escape`] wrote it, so that no two keys name one host.
pub fn unescape(segment: &str) -> Option<Cow<'_, str>> {
    // A fold, unlike `all`, looks at many bytes at a time.
    if segment.bytes().fold(true, |plain, byte| plain & is_plain(byte)) {
        return (!matches!(segment, "" | ".") && !segment.contains("..")).then_some(segment.into());
    }
    if segment == "=" {
        return Some("".into());
    }
    let mut parts = segment.split('=');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (hex, plain) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(plain.as_bytes());
    }
    String::from_utf8(bytes).ok().filter(|text| escape(text) == segment).map(Cow::Owned)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn follows_the_format() {
        for (text, segment) in [
            ("web-1.example_a", "web-1.example_a"),
            ("", "="),
            (".", "=2E"),
            ("..", ".=2E"),
            ("a...b", "a.=2E=2Eb"),
            ("a/b=ü", "a=2Fb=3D=C3=BC"),
        ] {
            assert_eq!(escape(text), segment);
        }
    }

    #[test]
    fn reads_no_other_spelling() {
        for segment in ["", ".", "a..b", "=61", "=2f", "=2", "==", "a/b", "=FF", "=probe"] {
            assert_eq!(unescape(segment), None, "{segment}");
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn round_trips_in_safe_characters(text in r"([./=%a\x00]|\PC){0,8}") {
            let segment = escape(&text);
            prop_assert_eq!(unescape(&segment), Some(text.as_str().into()));
            prop_assert!(segment.bytes().all(|byte| is_plain(byte) || byte == b'='));
            prop_assert!(!segment.contains("..") && segment != ".");
        }

        #[test]
        fn keeps_prefixes(start in "[./aé]{0,3}", rest in "[./aé]{0,3}") {
            let segment = escape(&(start.clone() + &rest));
            prop_assert!(segment.starts_with(&escape_start(&start)));
        }
    }
}
