//! Notices when a file has been edited.
//!
//! Polling sees through renames, links and files that do not exist yet, where inotify needs a watch for each.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Default)]
pub struct Edits {
    seen: Vec<Stamp>,
    reported: Vec<Stamp>,
}

impl Edits {
    /// True once for each edit, when the files are as they were at the last call too. An editor that
    /// empties a file before it writes must not make the host lose its role for a moment.
    pub fn settled(&mut self, files: &[PathBuf]) -> bool {
        let stamp = |file| {
            fs::metadata(file).ok().map(|meta| (meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()))
        };
        let now: Vec<_> = files.iter().map(stamp).collect();
        let is_news = now == self.seen && now != self.reported;
        if is_news {
            self.reported.clone_from(&now);
        }
        self.seen = now;
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_counts_once_it_has_settled() {
        let folder = tempfile::tempdir().unwrap();
        let (files, mut edits) = ([folder.path().join("grains")], Edits::default());
        fs::write(&files[0], "").unwrap();
        assert!(!edits.settled(&files));
        fs::write(&files[0], "role: web").unwrap();
        assert_eq!([(); 3].map(|()| edits.settled(&files)), [false, true, false]);
    }
}
