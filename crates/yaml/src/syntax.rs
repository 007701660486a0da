//! Runs the parser over a text, and words its errors.

use std::rc::Rc;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError};

use crate::node::Node;
use crate::tree::{Builder, too_deep};
use crate::{Error, MAX_BYTES};

/// `None` for an empty text.
pub(crate) fn document(text: &str) -> Result<Option<Rc<Node>>, Error> {
    check_text(text)?;
    // Where YAML 1.2 and Salt's parser differ, read as Salt does.
    let options = granit_parser::options! {
        block_scalar_eof_without_line_feed: true,
        block_scalar_indent_at_least_one: true,
    };
    let mut builder = Builder::default();
    for event in Parser::new_from_str_with_options(text, options) {
        let (mut event, span) = event.map_err(|error| syntax_error(&error, text, builder.open_bracket()))?;
        // The parser spells a missing value as `~`, but a field that wants text has to tell the two apart.
        if let Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } = &mut event
            && value == "~"
            && span.slice(text) != Some("~")
        {
            *value = "".into();
        }
        builder.take(event, span.start.line())?;
    }
    Ok(builder.into_root())
}

fn check_text(text: &str) -> Result<(), Error> {
    if text.len() > MAX_BYTES {
        return Err(Error::too_large());
    }
    // The parser would take a NUL for the end of the file, and drop the rest in silence.
    let Some((at, c)) = text.char_indices().find(|&(_, c)| c.is_control() && !"\t\n\r\u{85}".contains(c))
    else {
        return Ok(());
    };
    let cause = format!("the control character U+{:04X} is not allowed; is the file UTF-8?", u32::from(c));
    Err(Error::at(text[..at].split('\n').count(), cause))
}

fn syntax_error(error: &ScanError, text: &str, open_bracket: Option<usize>) -> Error {
    // Text pasted from a web page looks right, and the parser stumbles a line later at most.
    let mut nearby = text.lines().zip(1..).skip(error.marker().line().saturating_sub(2)).take(2);
    if let Some((_, line)) = nearby.find(|(line, _)| line.contains(":\u{a0}")) {
        return Error::at(line, "a no-break space (U+00A0) follows the colon; type a plain space");
    }
    // The parser reads ahead inside brackets, so it can meet its own, higher, limit before ours.
    let cause = match (error.kind(), open_bracket) {
        (ErrorKind::RecursionLimitExceeded, _) => too_deep(),
        (_, Some(line)) if line < error.marker().line() => {
            format!("{}; is the bracket on line {line} left open?", error.info())
        }
        _ => error.info(),
    };
    Error::at(error.marker().line(), cause)
}
