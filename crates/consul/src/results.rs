//! Reads the entries of a transaction's reply as they arrive, so that memory does not grow with the reply.

use serde::Deserialize;

use crate::Entry;

#[derive(Default)]
pub(crate) struct Results {
    unread: Vec<u8>,
    place: Place,
}

/// Relative to the list of results.
#[derive(Default, PartialEq)]
enum Place {
    #[default]
    Before,
    Inside,
    After,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(rename = "KV", borrow)]
    entry: Entry<'a>,
}

impl Results {
    pub fn feed(&mut self, chunk: &[u8], found: &mut impl FnMut(Entry)) -> Result<(), serde_json::Error> {
        self.unread.extend_from_slice(chunk);
        // Checked once here rather than for each field. A character that is cut in two waits for the next chunk.
        let text = std::str::from_utf8(&self.unread)
            .or_else(|error| std::str::from_utf8(&self.unread[..error.valid_up_to()]));
        let text = text.unwrap_or_default();
        let mut rest = text;
        if self.place == Place::Before {
            let value = rest.split_once("\"Results\":").map_or("", |(_, value)| value.trim_ascii_start());
            (self.place, rest) = match value.strip_prefix('[') {
                Some(list) => (Place::Inside, list),
                None if value.starts_with("null") => (Place::After, ""),
                None => return Ok(()),
            };
        }
        while self.place == Place::Inside {
            rest = rest.trim_start_matches([',', ' ', '\n', '\r', '\t']);
            if rest.starts_with(']') {
                self.place = Place::After;
                break;
            }
            let mut items = serde_json::Deserializer::from_str(rest).into_iter::<Item>();
            match items.next() {
                Some(Ok(item)) => found(item.entry),
                Some(Err(error)) if !error.is_eof() => return Err(error),
                _ => break,
            }
            rest = &rest[items.byte_offset()..];
        }
        self.unread.drain(..text.len() - rest.len());
        Ok(())
    }

    pub fn is_complete(&self) -> bool {
        self.place == Place::After
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(reply: &str, chunk: usize) -> Option<Vec<String>> {
        let (mut results, mut keys) = (Results::default(), Vec::new());
        for chunk in reply.as_bytes().chunks(chunk) {
            results.feed(chunk, &mut |entry| keys.push(entry.key.into_owned())).ok()?;
        }
        results.is_complete().then_some(keys)
    }

    #[test]
    fn reads_a_reply_cut_anywhere() {
        let reply = r#"{ "Results": [ {"KV":{"Key":"a]\u003cé","Flags":10,"Value":null,"ModifyIndex":123}},
            {"KV":{"Key":"b","Flags":0,"Value":"e30=","Session":"s","ModifyIndex":4}} ], "Errors": null }"#;
        for chunk in 1..reply.len() {
            assert_eq!(keys(reply, chunk).unwrap(), ["a]<é", "b"], "chunks of {chunk}");
            assert_eq!(keys(r#"{"Results":null}"#, chunk), Some(vec![]));
        }
    }

    #[test]
    fn another_reply_is_not_an_empty_one() {
        for reply in ["", "<html>", "{}", r#"{"Results":[{"KV":{"Key":"a""#, r#"{"Results":[7]}"#] {
            assert_eq!(keys(reply, 5), None, "{reply}");
        }
    }
}
