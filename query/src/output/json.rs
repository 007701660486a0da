//! Writes a document as `serde_json` would, but without parsing its values.
//!
//! The reader has checked that each value is JSON. So all that is left to do is to move the white space
//! between its tokens, and to escape what would act on a terminal.

use std::fmt::{self, Write};

use consul_mine_cli::printable;

use super::document::Document;

pub fn write(document: &Document, one_line: bool, out: &mut impl Write) -> fmt::Result {
    Writer { out, one_line, depth: 0, has_just_opened: false }.document(document)?;
    out.write_char('\n')
}

struct Writer<'a, W> {
    out: &'a mut W,
    one_line: bool,
    depth: usize,
    /// The line break after a bracket waits for the first member, since `[]` and `{}` have none.
    has_just_opened: bool,
}

impl<W: Write> Writer<'_, W> {
    fn document(&mut self, document: &Document) -> fmt::Result {
        match document {
            Document::Value(value) => self.tokens(value.as_str()),
            Document::Other(value) => self.tokens(value.as_str()),
            Document::Texts(texts) => self.list("[", texts, "]", |writer, text| writer.string(text)),
            Document::Map(entries) => self.list("{", entries, "}", |writer, (key, inner)| {
                writer.string(key)?;
                writer.token(":")?;
                writer.document(inner)
            }),
        }
    }

    fn list<T>(
        &mut self,
        open: &str,
        members: &[T],
        close: &str,
        write: impl Fn(&mut Self, &T) -> fmt::Result,
    ) -> fmt::Result {
        self.token(open)?;
        for (position, member) in members.iter().enumerate() {
            if position > 0 {
                self.token(",")?;
            }
            write(self, member)?;
        }
        self.token(close)
    }

    fn string(&mut self, text: &str) -> fmt::Result {
        let is_plain = |byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\';
        if !text.bytes().all(is_plain) {
            return self.token(&serde_json::to_string(text).map_err(|_| fmt::Error)?);
        }
        self.token("\"")?;
        self.out.write_str(text)?;
        self.out.write_str("\"")
    }

    fn tokens(&mut self, json: &str) -> fmt::Result {
        let mut rest = json.trim_ascii();
        while !rest.is_empty() {
            let (token, after) = rest.split_at(token_length(rest.as_bytes()));
            self.token(token)?;
            rest = after.trim_ascii_start();
        }
        Ok(())
    }

    fn token(&mut self, token: &str) -> fmt::Result {
        let is_first_inside = std::mem::take(&mut self.has_just_opened);
        if matches!(token, "]" | "}") {
            self.depth -= 1;
            if !is_first_inside {
                self.break_line()?;
            }
            return self.out.write_str(token);
        }
        if is_first_inside {
            self.break_line()?;
        }
        match token {
            "[" | "{" => {
                (self.depth, self.has_just_opened) = (self.depth + 1, true);
                self.out.write_str(token)
            }
            "," => self.out.write_str(token).and_then(|()| self.break_line()),
            ":" if !self.one_line => self.out.write_str(": "),
            // JSON has escaped the control characters before the space already.
            _ if token.is_ascii() && !token.contains('\x7f') => self.out.write_str(token),
            _ => self.out.write_str(&printable(token)),
        }
    }

    fn break_line(&mut self) -> fmt::Result {
        if self.one_line {
            return Ok(());
        }
        self.out.write_str("\n")?;
        (0..self.depth).try_for_each(|_| self.out.write_str("  "))
    }
}

/// `json` is the rest of a valid value, and starts with a token.
fn token_length(json: &[u8]) -> usize {
    let is_punctuation = |byte: &u8| b"[]{},:".contains(byte);
    if is_punctuation(&json[0]) {
        return 1;
    }
    if json[0] != b'"' {
        return json
            .iter()
            .position(|byte| is_punctuation(byte) || byte.is_ascii_whitespace())
            .unwrap_or(json.len());
    }
    let mut end = 1;
    loop {
        end += memchr::memchr2(b'"', b'\\', &json[end..]).expect("a string in valid JSON ends");
        if json[end] == b'"' {
            return end + 1;
        }
        end += 2;
    }
}

#[cfg(test)]
mod tests {
    use consul_mine_cli::{json_line, json_pretty};
    use consul_mine_read::Json;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    const TRICKY_TEXT: &str = "[a\"\\\\ \\[\\]{},:\n\u{1b}\u{7f}\u{9b}é\u{202e}]{0,5}";

    fn any_value() -> impl Strategy<Value = Value> {
        let scalar = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            TRICKY_TEXT.prop_map(Value::from),
        ];
        scalar.prop_recursive(4, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::btree_map(TRICKY_TEXT, inner, 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_writes_what_serde_json_does(id in TRICKY_TEXT, value in any_value()) {
            let json = Json::from(&value);
            let document = Document::Map(vec![
                (&id, Document::Value(&json)),
                ("ids", Document::Texts(vec![&id, &id])),
                ("none", Document::Map(Vec::new())),
            ]);
            for (one_line, expected) in [(true, json_line(&document)), (false, json_pretty(&document))] {
                let mut written = String::new();
                write(&document, one_line, &mut written).unwrap();
                prop_assert_eq!(written, expected);
            }
        }

        #[test]
        fn a_values_own_white_space_does_not_count(value in any_value()) {
            let mut written = String::new();
            let mut writer = Writer { out: &mut written, one_line: true, depth: 0, has_just_opened: false };
            writer.tokens(&format!(" {value:#}\r\n")).unwrap();
            prop_assert_eq!(written + "\n", json_line(&value));
        }
    }
}
