//! Regular expressions as Python's `re.match` reads them.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::OnceLock;

use crate::Runaway;
use crate::limits::MAX_REGEX_SOURCE_BYTES;

const BACKTRACK_LIMIT: usize = 200_000;

#[derive(Debug)]
pub struct Regex {
    source: String,
    max_bytes: usize,
    compiled: fancy_regex::Regex,
    /// Python's `$` also matches before a final newline. Saying so takes a look-ahead, which costs
    /// the linear-time engine, so that form is built only for a text which needs it.
    for_final_newline: OnceLock<Option<fancy_regex::Regex>>,
}

impl Regex {
    /// `max_bytes` bounds its compiled size.
    pub fn new(source: &str, max_bytes: usize) -> Result<Self, String> {
        if source.len() > MAX_REGEX_SOURCE_BYTES {
            return Err(format!("a regular expression may have {MAX_REGEX_SOURCE_BYTES} bytes at most"));
        }
        let compiled =
            compile(source, "$", max_bytes).map_err(|cause| format!("broken regular expression: {cause}"))?;
        Ok(Self { source: source.to_owned(), max_bytes, compiled, for_final_newline: OnceLock::new() })
    }

    pub fn matches(&self, text: &str) -> Result<bool, Runaway> {
        let special = text.ends_with('\n').then(|| {
            self.for_final_newline
                .get_or_init(|| compile(&self.source, r"(?:$|(?=\n\z))", self.max_bytes).ok())
                .as_ref()
        });
        special.flatten().unwrap_or(&self.compiled).is_match(text).map_err(|_| Runaway(self.source.clone()))
    }
}

fn compile(source: &str, dollar: &str, max_bytes: usize) -> Result<fancy_regex::Regex, String> {
    fancy_regex::RegexBuilder::new(&format!(r"\A(?:{})", translate(source, dollar)?))
        .backtrack_limit(BACKTRACK_LIMIT)
        .delegate_size_limit(max_bytes)
        .build()
        .map_err(|error| match error {
            // Its position counts in the translated text, and would mislead.
            fancy_regex::Error::ParseError(_, cause) => cause.to_string(),
            other => other.to_string(),
        })
}

/// Rewrites the places where Python's syntax and Rust's differ.
fn translate(source: &str, dollar: &str) -> Result<String, String> {
    let mut out = String::with_capacity(source.len());
    let mut chars = source.chars().peekable();
    let mut depth = 0_usize;
    while let Some(c) = chars.next() {
        match c {
            '\\' => escape(&mut chars, false, &mut out)?,
            '[' => class(&mut chars, &mut out)?,
            '{' => brace(&mut chars, &mut out),
            '$' => out.push_str(dollar),
            '(' => {
                depth += 1;
                out.push(c);
            }
            ')' => {
                depth = depth.checked_sub(1).ok_or("a `)` has no `(`")?;
                out.push(c);
            }
            '*' | '+' | '?' if out.is_empty() => return Err(format!("`{c}` has nothing to repeat")),
            _ => out.push(c),
        }
    }
    if depth == 0 { Ok(out) } else { Err("a `(` is never closed".into()) }
}

fn escape(chars: &mut Peekable<Chars>, in_class: bool, out: &mut String) -> Result<(), String> {
    match chars.next().ok_or("it ends in a backslash")? {
        'Z' if !in_class => out.push_str(r"\z"),
        'b' if in_class => push_literal('\u{8}', out),
        c if c.is_ascii_digit() || "ABbDdSsWwafnrtvxuU".contains(c) => out.extend(['\\', c]),
        c if c.is_ascii_alphabetic() => return Err(format!("Python has no escape `\\{c}`")),
        c => push_literal(c, out),
    }
    Ok(())
}

/// In Rust a class may nest and has set operators. In Python those characters are members.
fn class(chars: &mut Peekable<Chars>, out: &mut String) -> Result<(), String> {
    out.push('[');
    out.extend(chars.next_if_eq(&'^'));
    let start = out.len();
    loop {
        match chars.next().ok_or("a `[` is never closed")? {
            ']' if out.len() > start => break,
            '\\' => escape(chars, true, out)?,
            c @ (']' | '[' | '&' | '~') => push_literal(c, out),
            '-' if out.len() == start || out.ends_with('-') => push_literal('-', out),
            c => out.push(c),
        }
    }
    out.push(']');
    Ok(())
}

/// A brace that starts no repeat count is plain text, and a count's lower bound may be left out.
fn brace(chars: &mut Peekable<Chars>, out: &mut String) {
    let count: String = chars.clone().take_while(|c| c.is_ascii_digit() || *c == ',').collect();
    let closed = chars.clone().nth(count.len()) == Some('}');
    if !closed || count.is_empty() || count.matches(',').count() > 1 {
        push_literal('{', out);
    } else {
        out.push_str(if count.starts_with(',') { "{0" } else { "{" });
    }
}

fn push_literal(c: char, out: &mut String) {
    out.push_str(&format!(r"\x{{{:X}}}", u32::from(c)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_python() {
        for (pattern, text, expected) in [
            ("eb", "web", false),
            ("a|b", "xb", false),
            ("we", "web", true),
            ("web$", "web\n", true),
            (r"web\Z", "web\n", false),
            ("[[]a]", "[a]", true),
            ("[a&&b]", "&", true),
            ("[]a]", "]", true),
            ("a{,2}b", "aab", true),
            ("a{x}", "a{x}", true),
            (r"\<a\>", "<a>", true),
            (r"(?P<n>a)(?P=n)", "aa", true),
            ("(?i)WEB", "web", true),
            ("(?!web)", "db", true),
        ] {
            assert_eq!(
                Regex::new(pattern, 1 << 20).unwrap().matches(text),
                Ok(expected),
                "{pattern} on {text:?}"
            );
        }
    }

    #[test]
    fn refuses_what_python_refuses() {
        for pattern in ["a)(b", "(a", "[a", "*a", r"\h", "a\\", "[z-a]", "((a{999}){999}){999}"] {
            assert!(Regex::new(pattern, 1 << 20).is_err(), "{pattern}");
        }
    }

    #[test]
    fn gives_up_on_endless_backtracking() {
        assert!(Regex::new(r"(a*)*\1b", 1 << 20).unwrap().matches(&"a".repeat(60)).is_err());
    }
}
