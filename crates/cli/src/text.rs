//! Output in which another host's text stays text.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, Write};

use serde::Serialize;

use crate::Failure;

/// Writes to standard output. A closed pipe means that the reader has what it wanted, so the result is
/// false rather than an error.
pub fn print(text: &str) -> Result<bool, Failure> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::usage(format!("cannot write to standard output: {error}"))),
    }
}

/// Writes a message to standard error.
pub fn note(message: impl Display) {
    let message = message.to_string();
    let _ = writeln!(io::stderr(), "{}", escape(&message, |c| c != '\n' && is_unsafe(c)));
}

/// One line of text that does nothing to a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, is_unsafe)
}

/// JSON on one line, with its newline.
pub fn json_line(value: &impl Serialize) -> String {
    finish_json(serde_json::to_string(value))
}

/// Indented JSON, with a last newline.
pub fn json_pretty(value: &impl Serialize) -> String {
    finish_json(serde_json::to_string_pretty(value))
}

fn finish_json(json: serde_json::Result<String>) -> String {
    let json = json.expect("what we print has only text keys");
    // serde_json escapes what comes before the space. The rest can only stand inside a string.
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json + "\n";
    }
    escape(&json, |c| c > ' ' && is_unsafe(c)).into_owned() + "\n"
}

/// Control characters, line separators, and the marks that reorder text.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, needs_it: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&needs_it) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if !needs_it(c) => out.push(c),
            '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ => _ = write!(out, "\\u{:04x}", u32::from(c)),
        }
    }
    out.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\u{1b}[2J\u{9b}\u{7f}\n\u{202e}";

    #[test]
    fn text_is_inert() {
        assert_eq!(printable(HOSTILE), r"é\u001b[2J\u009b\u007f\n\u202e");
    }

    #[test]
    fn json_is_inert_and_reads_back() {
        let json = json_line(&HOSTILE);
        assert!(!json.trim_end().contains(is_unsafe));
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}
