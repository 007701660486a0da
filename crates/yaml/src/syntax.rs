//! Runs the parser over a text, and words its errors.

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use crate::leniency::{Enclosures, Indented, OpenEnd};
use crate::mapping::Repeats;
use crate::tree::{Builder, Document, too_deep};
use crate::{Error, MAX_BYTES, MAX_TEXT};

enum Pass {
    Parsed(Document, Enclosures),
    Stumbled(ScanError),
}

pub(crate) fn document(text: &str, repeats: Repeats) -> Result<Document, Error> {
    check_text(text)?;
    let first = match pass(text, repeats)? {
        Pass::Parsed(document, _) => return Ok(document),
        Pass::Stumbled(error) => error,
    };
    let mut indented = Indented::new(text);
    let mut place = *first.marker();
    let mut bytes_parsed = text.len();
    while indented.indent_at(&place) && bytes_parsed <= MAX_TEXT {
        bytes_parsed += indented.text().len();
        match pass(indented.text(), repeats)? {
            Pass::Parsed(document, enclosures) if indented.is_within(&enclosures) => return Ok(document),
            Pass::Parsed(..) => break,
            Pass::Stumbled(error) => place = *error.marker(),
        }
    }
    // For a bracket or quote that is never closed, the first error is the nearest to the cause.
    Err(syntax_error(&first, text))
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

fn pass(text: &str, repeats: Repeats) -> Result<Pass, Error> {
    let mut builder = Builder::new(repeats);
    let mut enclosures = Enclosures::default();
    let open_end = OpenEnd::of(text);
    for event in Parser::new_from_str(text) {
        let (mut event, span) = match event {
            Ok(event) => event,
            Err(error) => return Ok(Pass::Stumbled(error)),
        };
        if let Event::Scalar(block, ScalarStyle::Literal | ScalarStyle::Folded, ..) = &mut event
            && let Some(open_end) = &open_end
        {
            open_end.trim(block.to_mut(), &span.end);
        }
        enclosures.note(&event, &span);
        builder.take(event, span.start.line())?;
    }
    Ok(Pass::Parsed(builder.into_document(), enclosures))
}

fn syntax_error(error: &ScanError, text: &str) -> Error {
    // Text pasted from a web page looks right, and the parser stumbles a line later at most.
    let mut nearby = text.lines().zip(1..).skip(error.marker().line().saturating_sub(2)).take(2);
    if let Some((_, line)) = nearby.find(|(line, _)| line.contains(":\u{a0}")) {
        return Error::at(line, "a no-break space (U+00A0) follows the colon; type a plain space");
    }
    // The parser reads ahead inside brackets, so it can meet its own, higher, limit before ours.
    let cause = match error.info() {
        info if info.contains("recursion limit") => too_deep(),
        info if info.starts_with("invalid indentation") => {
            format!("{info}; is a bracket or quote left open?")
        }
        info => info.to_owned(),
    };
    Error::at(error.marker().line(), cause)
}
