//! Reading input up to a limit, and as text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{DecoderResult, UTF_8};
use tokio::io::{AsyncRead, AsyncReadExt};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is longer than the limit of {0} bytes")]
    TooLong(usize),
    #[error("line {line}: {byte}")]
    NotText { line: usize, byte: BadByte },
}

#[derive(Debug, thiserror::Error)]
#[error("the byte 0x{value:02X} is not {encoding}; save the file as UTF-8")]
pub struct BadByte {
    value: u8,
    encoding: &'static str,
}

/// Reads to the end, or refuses as soon as there are more than `limit` bytes.
pub fn read_bytes(from: impl Read, limit: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    from.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    within(limit, bytes)
}

/// [`read_bytes`], for a pipe or a socket.
pub async fn read_stream(from: impl AsyncRead + Unpin, limit: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    from.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    within(limit, bytes)
}

/// Reads what a person saved: UTF-8, or what its byte order mark says. The mark is not part of the text.
pub fn read_text(from: impl Read, limit: usize) -> Result<String, Error> {
    let bytes = read_bytes(from, limit)?;
    let mut decoder = UTF_8.new_decoder();
    // No byte becomes more than three.
    let mut text = String::with_capacity(3 * bytes.len() + 16);
    match decoder.decode_to_string_without_replacement(&bytes, &mut text, true) {
        (DecoderResult::Malformed(bad, after), read) => {
            let value = bytes[read.saturating_sub(usize::from(bad + after))];
            let byte = BadByte { value, encoding: decoder.encoding().name() };
            Err(Error::NotText { line: text.split('\n').count(), byte })
        }
        _ => Ok(text),
    }
}

pub fn read_file(path: &Path, limit: usize) -> Result<String, Error> {
    read_text(File::open(path)?, limit)
}

fn within(limit: usize, bytes: Vec<u8>) -> Result<Vec<u8>, Error> {
    if bytes.len() > limit { Err(Error::TooLong(limit)) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_input_is_refused_at_the_limit() {
        assert_eq!(read_bytes(&b"abc"[..], 3).unwrap(), b"abc");
        assert!(matches!(read_bytes(io::repeat(0), 3), Err(Error::TooLong(3))));
    }

    #[test]
    fn a_byte_order_mark_names_the_encoding() {
        let marked = "\u{feff}Zürich";
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        assert_eq!(read_text(marked.as_bytes(), 99).unwrap(), "Zürich");
        assert_eq!(read_text(utf16.as_slice(), 99).unwrap(), "Zürich");
    }

    #[test]
    fn broken_text_is_refused_with_its_line() {
        let error = read_text(&b"a\nZ\xfcrich\n"[..], 99).unwrap_err();
        assert_eq!(error.to_string(), "line 2: the byte 0xFC is not UTF-8; save the file as UTF-8");
    }
}
