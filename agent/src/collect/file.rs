//! `file.read`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use super::{Args, Call, Error, MAX_READ};

pub(super) fn read(call: &Call) -> Result<Value, Error> {
    let mut args = Args::bind(call, &["path", "binary"])?;
    let path = args.required_text("path")?;
    args.finish()?;
    read_text(Path::new(&path)).map(Value::from)
}

pub(super) fn read_text(path: &Path) -> Result<String, Error> {
    let action = format!("read {}", path.display());
    let file = File::open(path).map_err(|error| Error::cannot(&action, error))?;
    let mut bytes = Vec::new();
    (&file)
        .take(MAX_READ as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Error::cannot(&action, error))?;
    if bytes.len() > MAX_READ {
        // A device or a pipe has no size.
        let size = file.metadata().ok().map(|about| about.len()).filter(|&size| size > MAX_READ as u64);
        return Err(size.map_or(Error::Flood, Error::TooLarge));
    }
    String::from_utf8(bytes).map_err(|_| Error::cannot(&action, "it is not UTF-8 text"))
}
