//! From the parser's events to a tree that remembers lines, within the limits.
//!
//! An alias shares its anchor's node, so a document that would explode is measured and refused before
//! anything is copied.

use std::collections::HashMap;
use std::rc::Rc;

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Tag};
use serde_json::Value;

use crate::leniency::{self, OpenEnd};
use crate::{Error, MAX_DEPTH, MAX_TEXT, MAX_VALUES, file, mapping, scalar};

pub(crate) struct Node {
    pub line: usize,
    pub kind: Kind,
    size: Size,
}

pub(crate) enum Kind {
    /// `bare` says that it had neither quotes nor a tag.
    Scalar {
        text: String,
        value: Value,
        bare: bool,
    },
    List(Vec<Rc<Node>>),
    Mapping(Vec<Entry>),
}

#[derive(Clone)]
pub(crate) struct Entry {
    /// The key as JSON would have it.
    pub name: String,
    pub key: Rc<Node>,
    pub value: Rc<Node>,
}

/// What a node comes to with its aliases followed.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    text: usize,
    depth: usize,
}

impl Node {
    pub fn to_value(&self) -> Value {
        match &self.kind {
            Kind::Scalar { value, .. } => value.clone(),
            Kind::List(items) => items.iter().map(|item| item.to_value()).collect(),
            Kind::Mapping(entries) => entries.iter().map(|e| (e.name.clone(), e.value.to_value())).collect(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.kind, Kind::Scalar { value: Value::Null, .. })
    }

    /// Whether this is `word` with no quotes.
    pub fn is_bare(&self, word: &str) -> bool {
        matches!(&self.kind, Kind::Scalar { text, bare: true, .. } if text == word)
    }
}

/// A list or mapping whose end is still to come.
struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Rc<Node>>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Rc<Node>>,
    total: Size,
    root: Option<Rc<Node>>,
}

/// The document's top node, if there is a document.
pub(crate) fn build(text: &str) -> Result<Option<Rc<Node>>, Error> {
    file::check_size(text.len())?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    // The parser would take a NUL for the end of the file, and drop the rest in silence.
    if let Some((at, c)) = text.char_indices().find(|&(_, c)| c.is_control() && !"\t\n\r\u{85}".contains(c)) {
        let cause =
            format!("the control character U+{:04X} is not allowed; is the file UTF-8?", u32::from(c));
        return Err(Error::at(file::last_line(&text.as_bytes()[..at]), cause));
    }
    let first = match attempt(text)? {
        Ok(root) => return Ok(root),
        Err(error) => error,
    };
    let (mut text, mut error, mut parsed) = (text.to_owned(), first.clone(), text.len());
    while let Some(mended) = leniency::reindent(&text, &error).filter(|text| parsed + text.len() <= MAX_TEXT)
    {
        (parsed, text) = (parsed + mended.len(), mended);
        match attempt(&text)? {
            Ok(root) => return Ok(root),
            Err(next) => error = next,
        }
    }
    // For a bracket or quote that is never closed, the first error is the nearest to the cause.
    Err(syntax_error(&first, &text))
}

/// One pass over the text. The inner error is one of syntax.
fn attempt(text: &str) -> Result<Result<Option<Rc<Node>>, ScanError>, Error> {
    let (mut builder, open_end) = (Builder::default(), OpenEnd::of(text));
    for event in Parser::new_from_str(text) {
        let (mut event, span) = match event {
            Ok(event) => event,
            Err(error) => return Ok(Err(error)),
        };
        if let Event::Scalar(block, ScalarStyle::Literal | ScalarStyle::Folded, ..) = &mut event
            && let Some(open_end) = &open_end
        {
            open_end.trim(block.to_mut(), &span.end);
        }
        builder.take(event, span.start.line())?;
    }
    Ok(Ok(builder.root))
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

fn too_deep() -> String {
    format!("nested more than {MAX_DEPTH} levels deep")
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), Error> {
        match event {
            Event::DocumentStart(_) if self.root.is_some() => {
                Err(Error::at(line, "a second document starts here, and a file may hold only one"))
            }
            Event::Scalar(text, style, anchor, tag) => {
                let (value, bare) =
                    typed(&text, style, tag.as_deref()).map_err(|why| Error::at(line, why))?;
                let size = Size { values: 1, text: text.len(), depth: 0 };
                self.count(size, line)?;
                let kind = Kind::Scalar { text: text.into_owned(), value, bare };
                self.attach(Rc::new(Node { line, kind, size }), anchor);
                Ok(())
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                let node = node.ok_or_else(|| Error::at(line, "an alias refers to a value that holds it"))?;
                self.count(node.size, line)?;
                self.attach(node, 0);
                Ok(())
            }
            Event::SequenceStart(anchor, tag) => self.start(line, anchor, tag.as_deref(), "seq"),
            Event::MappingStart(anchor, tag) => self.start(line, anchor, tag.as_deref(), "map"),
            Event::SequenceEnd => self.finish(mapping::list),
            Event::MappingEnd => self.finish(mapping::mapping),
            _ => Ok(()),
        }
    }

    fn start(&mut self, line: usize, anchor: usize, tag: Option<&Tag>, own_tag: &str) -> Result<(), Error> {
        if tag.is_some_and(|tag| core_name(tag).as_deref() != Some(own_tag)) {
            return Err(Error::at(line, scalar::UNKNOWN_TAG));
        }
        self.count(Size { values: 1, text: 0, depth: 1 }, line)?;
        self.open.push(Open { line, anchor, children: Vec::new() });
        Ok(())
    }

    fn finish(&mut self, make: fn(Vec<Rc<Node>>) -> Result<Kind, Error>) -> Result<(), Error> {
        let Some(Open { line, anchor, children }) = self.open.pop() else { return Ok(()) };
        let size = children.iter().fold(Size { values: 1, text: 0, depth: 1 }, |sum, child| Size {
            values: sum.values + child.size.values,
            text: sum.text + child.size.text,
            depth: sum.depth.max(child.size.depth + 1),
        });
        self.attach(Rc::new(Node { line, kind: make(children)?, size }), anchor);
        Ok(())
    }

    fn count(&mut self, size: Size, line: usize) -> Result<(), Error> {
        self.total.values += size.values;
        self.total.text += size.text;
        let cause = if self.open.len() + size.depth > MAX_DEPTH {
            too_deep()
        } else if self.total.values > MAX_VALUES {
            format!("more than {MAX_VALUES} values, counting those behind aliases")
        } else if self.total.text > MAX_TEXT {
            format!("aliases expand to more than {} MiB of text", MAX_TEXT >> 20)
        } else {
            return Ok(());
        };
        Err(Error::at(line, cause))
    }

    fn attach(&mut self, node: Rc<Node>, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None => self.root = Some(node),
        }
    }
}

/// `int` for `!!int` and for its long form.
fn core_name(tag: &Tag) -> Option<String> {
    format!("{}{}", tag.handle, tag.suffix).strip_prefix("tag:yaml.org,2002:").map(str::to_owned)
}

fn typed(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<(Value, bool), String> {
    match (tag, style) {
        (Some(tag), _) => Ok((scalar::tagged(&core_name(tag).ok_or(scalar::UNKNOWN_TAG)?, text)?, false)),
        (None, ScalarStyle::Plain) => Ok((scalar::plain(text)?, true)),
        (None, _) => Ok((text.into(), false)),
    }
}
