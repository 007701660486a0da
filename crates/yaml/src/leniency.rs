//! Where the parser, which keeps to YAML 1.2, and Salt's would read the same text apart.

use saphyr_parser::{Marker, ScanError};

/// More than any block is indented by in practice.
const PADDING: usize = 80;

/// Indents the lines that `error` is about, if they are inside brackets or quotes.
///
/// Salt lets such lines start in any column. Leading spaces mean nothing there, so the data stays the same.
pub(crate) fn reindent(text: &str, error: &ScanError) -> Option<String> {
    let line = error.marker().line();
    let lines = match error.info() {
        "invalid indentation" | "invalid indentation in flow construct" => line..=line,
        "invalid indentation in quoted scalar" => line + 1..=line + breaks_in_quotes(text, error.marker())?,
        _ => return None,
    };
    let padding = " ".repeat(PADDING);
    let pad = |(piece, number)| [if lines.contains(&number) { padding.as_str() } else { "" }, piece];
    Some(text.split_inclusive('\n').zip(1..).flat_map(pad).collect())
}

/// How many line breaks the quoted scalar that opens at `start` holds.
fn breaks_in_quotes(text: &str, start: &Marker) -> Option<usize> {
    let lines = text.split_inclusive('\n').skip(start.line().checked_sub(1)?);
    let mut rest = lines.flat_map(str::chars).skip(start.col()).peekable();
    let (quote, mut breaks) = (rest.next()?, 0);
    loop {
        match rest.next()? {
            '\n' => breaks += 1,
            '\\' if quote == '"' => drop(rest.next_if(|&c| c != '\n')),
            '\'' if quote == '\'' && rest.next_if_eq(&'\'').is_some() => {}
            c if c == quote => return Some(breaks),
            _ => {}
        }
    }
}

/// The last line of a text that has no final line break.
pub(crate) struct OpenEnd<'a> {
    line: usize,
    text: &'a str,
}

impl<'a> OpenEnd<'a> {
    pub fn of(text: &'a str) -> Option<Self> {
        let (text, line) = text.split('\n').zip(1..).last()?;
        (!text.trim().is_empty()).then_some(Self { line, text })
    }

    /// Takes back the line break that the parser gives a `|` or `>` block which runs to here.
    pub fn trim(&self, block: &mut String, end: &Marker) {
        let reaches = end.line() == self.line && end.col() == self.text.chars().count();
        if reaches && block.strip_suffix('\n').is_some_and(|rest| rest.ends_with(self.text.trim_start())) {
            block.pop();
        }
    }
}
