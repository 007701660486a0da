//! Shell patterns as Python's `fnmatch` reads them.
//!
//! The glob crates differ from it: they give meaning to `/`, `\` or braces, and refuse a lone `[`.

use std::ops::RangeInclusive;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob {
    /// The plain text before the first wildcard.
    prefix: String,
    rest: Vec<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    Star,
    Any,
    Char(char),
    Set { negated: bool, ranges: Vec<RangeInclusive<char>> },
}

impl Glob {
    pub fn new(pattern: &str) -> Self {
        let chars: Vec<char> = pattern.chars().collect();
        let mut glob = Self { prefix: String::new(), rest: Vec::new() };
        let mut unread = chars.as_slice();
        // A `[` among these last characters is never closed, so nothing is searched for it.
        let after_last_close = chars.iter().rev().take_while(|c| **c != ']').count();
        while let Some((&first, after)) = unread.split_first() {
            let (token, after) = match first {
                '*' => (Token::Star, after),
                '?' => (Token::Any, after),
                '[' if after.len() > after_last_close => set(after).unwrap_or((Token::Char('['), after)),
                other => (Token::Char(other), after),
            };
            match token {
                Token::Char(c) if glob.rest.is_empty() => glob.prefix.push(c),
                token => glob.rest.push(token),
            }
            unread = after;
        }
        glob
    }

    /// The text that every match starts with.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Whether [`Self::prefix`] is the only match.
    pub fn is_literal(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn matches(&self, text: &str) -> bool {
        // The most common glob, which a whole fleet is put through.
        if self.prefix.is_empty() && self.rest == [Token::Star] {
            return true;
        }
        let Some(mut text) = text.strip_prefix(&self.prefix) else { return false };
        let mut tokens = self.rest.as_slice();
        // Only the latest star ever has to take more, which keeps the cost at pattern x text.
        let mut star: Option<(&[Token], &str)> = None;
        loop {
            match (tokens.split_first(), text.chars().next()) {
                (None, None) | (Some((Token::Star, [])), _) => return true,
                (Some((Token::Star, after)), _) => {
                    tokens = after;
                    star = Some((tokens, text));
                }
                (Some((token, after)), Some(c)) if token.accepts(c) => {
                    (tokens, text) = (after, &text[c.len_utf8()..]);
                }
                _ => {
                    let Some((after_star, from)) = star else { return false };
                    let Some(taken) = from.chars().next() else { return false };
                    (tokens, text) = (after_star, &from[taken.len_utf8()..]);
                    star = Some((tokens, text));
                }
            }
        }
    }
}

impl Token {
    fn accepts(&self, c: char) -> bool {
        match self {
            Self::Star | Self::Any => true,
            Self::Char(own) => *own == c,
            Self::Set { negated, ranges } => ranges.iter().any(|range| range.contains(&c)) != *negated,
        }
    }
}

/// Reads what follows a `[`, and returns the set and the text after it, if the set is closed.
fn set(chars: &[char]) -> Option<(Token, &[char])> {
    let negated = chars.first() == Some(&'!');
    let chars = &chars[usize::from(negated)..];
    // The first character is a member even when it is `]`.
    let end = 1 + chars.get(1..)?.iter().position(|&c| c == ']')?;
    let mut members = &chars[..end];
    let mut ranges = Vec::new();
    loop {
        let (range, rest) = match members {
            [low, '-', high, rest @ ..] => (*low..=*high, rest),
            [one, rest @ ..] => (*one..=*one, rest),
            [] => return Some((Token::Set { negated, ranges }, &chars[end + 1..])),
        };
        ranges.push(range);
        members = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_fnmatch() {
        for (pattern, text, expected) in [
            ("web*", "web/1\n", true),
            ("*.a*m", "x.a.am", true),
            ("m?n", "mün", true),
            ("web[", "web[", true),
            ("[]]", "]", true),
            ("[!]]", "]", false),
            ("[a-]", "-", true),
            ("[z-a]", "m", false),
            ("[!z-a]", "m", true),
            ("[^a]", "^", true),
            ("{a,b}", "a", false),
            ("a\\*", "a\\b", true),
            ("", "a", false),
        ] {
            assert_eq!(Glob::new(pattern).matches(text), expected, "{pattern} on {text}");
        }
    }

    #[test]
    fn many_stars_do_not_run_away() {
        assert!(!Glob::new(&format!("{}b", "*a".repeat(200))).matches(&"a".repeat(2000)));
    }

    #[test]
    fn knows_its_plain_start() {
        assert_eq!(Glob::new("web[0-9]x").prefix(), "web");
        assert!(Glob::new("web[").is_literal());
    }
}
