//! From a file's bytes to text.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Error, MAX_BYTES};

pub(crate) fn read(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::io(&error))?;
    check_size(bytes.len())?;
    match bytes.as_slice() {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => String::from_utf8(bytes).map_err(|error| {
            let (good, bad) = error.as_bytes().split_at(error.utf8_error().valid_up_to());
            let cause = format!("the byte 0x{:02X} is not UTF-8; save the file as UTF-8", bad[0]);
            Error::at(last_line(good), cause)
        }),
    }
}

pub(crate) fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_BYTES {
        return Err(Error::new(format!("larger than the limit of {} MiB", MAX_BYTES >> 20)));
    }
    Ok(())
}

/// The number of the line on which `text` ends.
pub(crate) fn last_line(text: &[u8]) -> usize {
    text.split(|&byte| byte == b'\n').count()
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Error> {
    let broken = |text: &str| Error::at(last_line(text.as_bytes()), "broken UTF-16; save the file as UTF-8");
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| broken(&text))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(broken(&text)) }
}
