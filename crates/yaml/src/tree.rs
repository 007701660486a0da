//! From the parser's events to a tree that remembers lines, within the limits.
//!
//! An alias shares its anchor's node, so a document that would explode is measured and refused before
//! anything is copied.

use std::collections::HashMap;
use std::rc::Rc;

use granit_parser::{Event, ScalarStyle, StructureStyle, Tag};
use serde_json::Value;

use crate::node::{Kind, Node, Size};
use crate::{Error, MAX_DEPTH, MAX_TEXT, MAX_VALUES, mapping, scalar};

/// A list or mapping whose end is still to come.
struct Open {
    line: usize,
    anchor: usize,
    style: StructureStyle,
    children: Vec<Rc<Node>>,
}

#[derive(Default)]
pub(crate) struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Rc<Node>>,
    total: Size,
    root: Option<Rc<Node>>,
}

pub(crate) fn too_deep() -> String {
    format!("nested more than {MAX_DEPTH} levels deep")
}

impl Builder {
    pub fn into_root(self) -> Option<Rc<Node>> {
        self.root
    }

    /// The line of the outermost bracket that is still open.
    pub fn open_bracket(&self) -> Option<usize> {
        self.open.iter().find(|open| matches!(open.style, StructureStyle::Flow)).map(|open| open.line)
    }

    pub fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), Error> {
        match event {
            Event::DocumentStart { .. } if self.root.is_some() => {
                Err(Error::at(line, "a second document starts here, and a file may hold only one"))
            }
            Event::Scalar { value: text, style, anchor_id: anchor, tag, .. } => {
                let (value, bare) =
                    typed(&text, style, tag.as_deref()).map_err(|why| Error::at(line, why))?;
                let size = Size { values: 1, text: text.len(), depth: 0 };
                self.count(size, line)?;
                let kind = Kind::Scalar { text: text.into_owned(), value, bare };
                self.attach(Rc::new(Node { line, kind, size }), anchor);
                Ok(())
            }
            Event::Alias { anchor_id: anchor, .. } => {
                let node = self.anchors.get(&anchor).cloned();
                let node = node.ok_or_else(|| Error::at(line, "an alias refers to a value that holds it"))?;
                self.count(node.size, line)?;
                self.attach(node, 0);
                Ok(())
            }
            Event::SequenceStart { anchor_id, style, tag, .. } => {
                self.start(line, anchor_id, style, tag.as_deref(), "seq")
            }
            Event::MappingStart { anchor_id, style, tag, .. } => {
                self.start(line, anchor_id, style, tag.as_deref(), "map")
            }
            Event::SequenceEnd { .. } => self.finish(mapping::list),
            Event::MappingEnd { .. } => self.finish(mapping::mapping),
            _ => Ok(()),
        }
    }

    fn start(
        &mut self,
        line: usize,
        anchor: usize,
        style: StructureStyle,
        tag: Option<&Tag>,
        own_tag: &str,
    ) -> Result<(), Error> {
        if tag.is_some_and(|tag| tag.core_suffix() != Some(own_tag)) {
            return Err(Error::at(line, scalar::UNKNOWN_TAG));
        }
        self.count(Size { values: 1, text: 0, depth: 1 }, line)?;
        self.open.push(Open { line, anchor, style, children: Vec::new() });
        Ok(())
    }

    fn finish(&mut self, make: impl FnOnce(Vec<Rc<Node>>) -> Result<Kind, Error>) -> Result<(), Error> {
        let Some(Open { line, anchor, children, .. }) = self.open.pop() else { return Ok(()) };
        let size = children.iter().fold(Size { values: 1, text: 0, depth: 1 }, |sum, child| Size {
            values: sum.values + child.size.values,
            text: sum.text + child.size.text,
            depth: sum.depth.max(child.size.depth + 1),
        });
        let kind = make(children)?;
        self.attach(Rc::new(Node { line, kind, size }), anchor);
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

fn typed(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<(Value, bool), String> {
    match (tag, style) {
        (Some(tag), _) => Ok((scalar::tagged(tag.core_suffix().ok_or(scalar::UNKNOWN_TAG)?, text)?, false)),
        (None, ScalarStyle::Plain { .. }) => Ok((scalar::plain(text)?, true)),
        (None, _) => Ok((text.into(), false)),
    }
}
