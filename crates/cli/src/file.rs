//! Replacing a file so that nobody, after any crash, sees a part of it.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// What the name of a file starts with while it is being written.
pub const UNFINISHED: &str = ".consul-mine-new-";

/// Keeps the mode and owner of a file that exists, and follows a link to it. A new file gets `new_mode`,
/// less the umask.
pub fn replace_file(path: &Path, content: &[u8], new_mode: u32) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let folder = path.parent().unwrap_or(&path);
    let mode = old.as_ref().map_or(new_mode, |_| 0o600);
    let mut new = tempfile::Builder::new()
        .prefix(UNFINISHED)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder)?;
    new.write_all(content)?;
    if let Some(old) = old {
        // Only root may give a file away. Anyone else keeps the group where they can.
        let _ =
            fchown(&new, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&new, None, Some(old.gid())));
        new.as_file().set_permissions(old.permissions())?;
    }
    new.as_file().sync_all()?;
    new.persist(&path).map_err(|failed| match failed.error.kind() {
        io::ErrorKind::ResourceBusy => io::Error::other(
            "it is a mount point, which cannot be replaced; mount the folder that holds it, not the file",
        ),
        _ => failed.error,
    })?;
    File::open(folder)?.sync_all()
}
