//! `file.read`.

use std::fs::File;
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
    let bytes = consul_mine_text::read_bytes(&file, MAX_READ).map_err(|error| match error {
        consul_mine_text::Error::TooLong(_) => {
            // A device or a pipe has no size.
            let size = file.metadata().ok().map(|about| about.len()).filter(|&size| size > MAX_READ as u64);
            size.map_or(Error::Flood, Error::TooLarge)
        }
        other => Error::cannot(&action, other),
    })?;
    // As in Salt, the value is the file's own text, with any byte order mark.
    String::from_utf8(bytes).map_err(|_| Error::cannot(&action, "it is not UTF-8 text"))
}
