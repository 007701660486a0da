//! `file.read`, and `ssh.host_keys` for public keys only.

use std::fs::File;
use std::path::Path;

use serde_json::{Map, Value};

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

pub(super) fn host_keys(call: &Call) -> Result<Value, Error> {
    let mut args = Args::bind(call, &["keydir", "private", "certs"])?;
    let folder =
        args.text("keydir")?.filter(|folder| !folder.is_empty()).unwrap_or_else(|| "/etc/ssh".into());
    let certs = args.flag("certs", true);
    let unlisted = |error| Error::cannot(format!("list {folder}"), error);
    let mut keys = Map::new();
    for entry in std::fs::read_dir(&folder).map_err(unlisted)? {
        let entry = entry.map_err(unlisted)?;
        if let Some(name) = entry.file_name().to_str().and_then(|file| key_name(file, certs)) {
            keys.insert(name, read_text(&entry.path())?.trim().into());
        }
    }
    Ok(keys.into())
}

/// `rsa.pub` for `ssh_host_rsa_key.pub`, and nothing for a file that is not a public key.
fn key_name(file: &str, certs: bool) -> Option<String> {
    let (algorithm, ending) = file.strip_prefix("ssh_host_")?.rsplit_once("_key")?;
    (ending == ".pub" || (certs && ending == "-cert.pub")).then(|| format!("{algorithm}{ending}"))
}
