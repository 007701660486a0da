//! Where the parser, which keeps to YAML 1.2, and Salt's would read the same text apart.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use saphyr_parser::{Event, Marker, ScalarStyle, Span};

/// More than any block is indented by in practice.
const PADDING: usize = 80;

/// A text with some lines indented, because the parser stumbled on them.
///
/// Salt lets a line inside brackets or quotes start in any column. Leading spaces mean nothing there, so the
/// data stays the same, provided that [`Self::is_within`] shows each such line to be inside them.
pub(crate) struct Indented {
    text: String,
    lines: BTreeSet<usize>,
}

impl Indented {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), lines: BTreeSet::new() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Indents the further lines of a quoted text that opens at `place`, or else the line of `place`.
    /// False when they have been indented before, so that the fault is another.
    pub fn indent_at(&mut self, place: &Marker) -> bool {
        let line = place.line();
        let quoted = line + 1..=line + breaks_in_quotes(&self.text, place).unwrap_or(0);
        let lines =
            if quoted.is_empty() || self.lines.contains(quoted.start()) { line..=line } else { quoted };
        if self.lines.contains(lines.start()) {
            return false;
        }
        let padding = " ".repeat(PADDING);
        let pad = |(piece, number)| [if lines.contains(&number) { padding.as_str() } else { "" }, piece];
        self.text = self.text.split_inclusive('\n').zip(1..).flat_map(pad).collect();
        self.lines.extend(lines);
        true
    }

    pub fn is_within(&self, enclosures: &Enclosures) -> bool {
        self.lines.iter().all(|line| enclosures.lines.iter().any(|lines| lines.contains(line)))
    }
}

/// The lines that begin inside brackets or quotes.
#[derive(Default)]
pub(crate) struct Enclosures {
    /// For each list or mapping that is open, its line if it has a bracket.
    open: Vec<Option<usize>>,
    lines: Vec<RangeInclusive<usize>>,
}

impl Enclosures {
    pub fn note(&mut self, event: &Event, span: &Span) {
        match event {
            // A block starts with no character of its own, but for the dash of a list that is not indented.
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                self.open.push((!span.is_empty()).then_some(span.start.line()));
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some(Some(first)) = self.open.pop()
                    && !span.is_empty()
                {
                    self.add(first, span.start.line());
                }
            }
            Event::Scalar(_, ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted, ..) => {
                self.add(span.start.line(), span.end.line());
            }
            _ => {}
        }
    }

    fn add(&mut self, opens_on: usize, closes_on: usize) {
        if opens_on < closes_on {
            self.lines.push(opens_on + 1..=closes_on);
        }
    }
}

/// How many line breaks the quoted scalar that opens at `start` holds.
fn breaks_in_quotes(text: &str, start: &Marker) -> Option<usize> {
    let lines = text.split_inclusive('\n').skip(start.line().checked_sub(1)?);
    let mut rest = lines.flat_map(str::chars).skip(start.col()).peekable();
    let (quote, mut breaks) = (rest.next_if(|&c| c == '"' || c == '\'')?, 0);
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
