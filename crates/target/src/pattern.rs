//! A glob or a regular expression.

use crate::regex::Regex;
use crate::{Glob, Runaway};

#[derive(Debug)]
pub enum Pattern {
    Glob(Glob),
    Regex(Box<Regex>),
}

impl Pattern {
    pub(crate) fn regex(source: &str, max_bytes: usize) -> Result<Self, String> {
        Regex::new(source, max_bytes).map(|regex| Self::Regex(Box::new(regex)))
    }

    pub fn matches(&self, text: &str) -> Result<bool, Runaway> {
        match self {
            Self::Glob(glob) => Ok(glob.matches(text)),
            Self::Regex(regex) => regex.matches(text),
        }
    }

    /// Text that every match starts with.
    pub fn prefix(&self) -> &str {
        match self {
            Self::Glob(glob) => glob.prefix(),
            Self::Regex(_) => "",
        }
    }

    /// Whether [`Self::prefix`] is the only match.
    pub fn is_literal(&self) -> bool {
        matches!(self, Self::Glob(glob) if glob.is_literal())
    }
}

/// `Iterator::any`, for a test that may run away.
pub(crate) fn any<T>(
    items: impl IntoIterator<Item = T>,
    mut test: impl FnMut(T) -> Result<bool, Runaway>,
) -> Result<bool, Runaway> {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}
