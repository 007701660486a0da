//! `ssh.host_keys`, for public keys only.

use serde_json::{Map, Value};

use super::{Args, Call, Error, file};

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
            keys.insert(name, file::read_text(&entry.path())?.trim().into());
        }
    }
    Ok(keys.into())
}

/// `rsa.pub` for `ssh_host_rsa_key.pub`, and nothing for a file that is not a public key.
fn key_name(file: &str, certs: bool) -> Option<String> {
    let (algorithm, ending) = file.strip_prefix("ssh_host_")?.rsplit_once("_key")?;
    (ending == ".pub" || (certs && ending == "-cert.pub")).then(|| format!("{algorithm}{ending}"))
}
