//! Why a target cannot be used.

use std::fmt;
use std::ops::Range;

/// How much of a long target is shown on each side of the fault, in characters.
const CONTEXT: usize = 60;

/// A target that is broken, or that only the Salt master can answer. It displays with a pointer to the place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    problem: String,
    text: String,
    span: Range<usize>,
    needs_master: bool,
}

impl Error {
    pub(crate) fn new(problem: impl Into<String>, text: &str, span: Range<usize>) -> Self {
        Self { problem: problem.into(), text: text.to_owned(), span, needs_master: false }
    }

    pub(crate) fn for_master(self) -> Self {
        Self { needs_master: true, ..self }
    }

    /// Whether the target is sound, and asks for what only the Salt master knows.
    pub fn needs_master(&self) -> bool {
        self.needs_master
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flat = |text: &str| -> Vec<char> {
            text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
        };
        let before = flat(&self.text[..self.span.start]);
        let column = before.len() + 1;
        let before = &before[before.len().saturating_sub(CONTEXT)..];
        let rest = flat(&self.text[self.span.start..]);
        let line: String = before.iter().chain(rest.iter().take(2 * CONTEXT)).collect();
        let pointer = "^".repeat(self.text[self.span.clone()].chars().count().clamp(1, CONTEXT));
        write!(
            f,
            "bad target, at column {column}: {}\n  {line}\n  {}{pointer}",
            self.problem,
            " ".repeat(before.len())
        )
    }
}

/// A regular expression that compiled, but backtracks without end on some host's text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("the regular expression `{0}` backtracks too much; simplify its nested repeats")]
pub struct Runaway(pub(crate) String);
