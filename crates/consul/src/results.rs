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

/// What a reply says beside its results.
#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Summary {
    /// Consul 1.11 and later say when they left out keys that the token may not read.
    #[serde(default, rename = "ResultsFilteredByACLs")]
    pub is_filtered: bool,
}

impl Results {
    pub fn feed(&mut self, chunk: &[u8], found: &mut impl FnMut(Entry)) -> serde_json::Result<()> {
        self.unread.extend_from_slice(chunk);
        // No entry ends in the middle of a large value. Parsing it again for each chunk would take square time.
        if !chunk.contains(&b'}') {
            return Ok(());
        }
        let mut rest = self.unread.as_slice();
        if self.place == Place::Before {
            (self.place, rest) = enter_list(rest);
        }
        while self.place == Place::Inside {
            rest = rest.trim_ascii_start();
            rest = rest.strip_prefix(b",").unwrap_or(rest);
            if let Some(after) = rest.strip_prefix(b"]") {
                (self.place, rest) = (Place::After, after);
                break;
            }
            let mut items = serde_json::Deserializer::from_slice(rest).into_iter::<Item>();
            match items.next() {
                Some(Ok(item)) => found(item.entry),
                Some(Err(error)) if !error.is_eof() => return Err(error),
                _ => break,
            }
            rest = &rest[items.byte_offset()..];
        }
        self.unread.drain(..self.unread.len() - rest.len());
        Ok(())
    }

    /// `None` unless the reply was whole, and listed results.
    pub fn finish(self) -> Option<Summary> {
        if self.place != Place::After {
            return None;
        }
        serde_json::from_slice(&[br#"{"Results":null"#, self.unread.as_slice()].concat()).ok()
    }
}

/// Skips the start of a reply, up to its first result.
fn enter_list(reply: &[u8]) -> (Place, &[u8]) {
    const NAME: &[u8] = br#""Results":"#;
    let Some(at) = reply.windows(NAME.len()).position(|window| window == NAME) else {
        return (Place::Before, reply);
    };
    let value = reply[at + NAME.len()..].trim_ascii_start();
    match (value.strip_prefix(b"["), value.strip_prefix(b"null")) {
        (Some(list), _) => (Place::Inside, list),
        (_, Some(after)) => (Place::After, after),
        _ => (Place::Before, reply),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(reply: &str, chunk: usize) -> Option<(Vec<String>, bool)> {
        let (mut results, mut keys) = (Results::default(), Vec::new());
        for chunk in reply.as_bytes().chunks(chunk) {
            results.feed(chunk, &mut |entry| keys.push(entry.key.into_owned())).ok()?;
        }
        Some((keys, results.finish()?.is_filtered))
    }

    #[test]
    fn reads_a_reply_cut_anywhere() {
        let reply = r#"{ "Results": [ {"KV":{"Key":"a]}\u003cé","Flags":10,"Value":null,"ModifyIndex":123}},
            {"KV":{"Key":"b","Flags":0,"Value":"e30=","Session":"s","ModifyIndex":4}} ], "Errors": null }"#;
        for chunk in 1..reply.len() {
            assert_eq!(read(reply, chunk).unwrap().0, ["a]}<é", "b"], "chunks of {chunk}");
            assert_eq!(read(r#"{"Results":null}"#, chunk), Some((vec![], false)));
            assert_eq!(read(r#"{"Results":[],"ResultsFilteredByACLs":true}"#, chunk), Some((vec![], true)));
        }
    }

    #[test]
    fn another_reply_is_not_an_empty_one() {
        let cut = [r#"{"Results":[{"KV":{"Key":"a""#, r#"{"Results":[],"Err"#];
        for reply in ["", "<html>", "{}", r#"{"Results":[7]}"#].into_iter().chain(cut) {
            assert_eq!(read(reply, 5), None, "{reply}");
        }
    }

    #[test]
    fn a_value_that_is_not_base64_is_an_error() {
        let json = r#"{"Key":"a","Flags":1,"Value":"{oops}","ModifyIndex":1}"#;
        let entry: Entry = serde_json::from_str(json).unwrap();
        assert_eq!(entry.decode(), Err(crate::Error::NotBase64 { key: "a".into() }));
    }
}
