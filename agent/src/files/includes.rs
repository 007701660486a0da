//! Gathers a minion's config from `minion`, `minion.d/` and `include`, merged as Salt merges them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use consul_mine_target::Glob;
use serde_json::{Map, Value};

use super::visit::Visit;
use crate::config::Error;

pub(super) type Options = Map<String, Value>;

/// Files that include each other twice over double the work at each level.
const MAX_FILES: usize = 1000;

pub(super) fn gather(main: &Path, visit: &mut Visit) -> Result<Options, Error> {
    let mut options = visit.options(main)?;
    let mut walk = Walk { visit, parents: Vec::new(), files: 0 };
    let drop_ins = options.get("default_include").cloned().unwrap_or("minion.d/*.conf".into());
    // Included files merge with each other, but the outcome replaces the including file's keys whole.
    for patterns in [drop_ins, options.remove("include").unwrap_or_default()] {
        options.extend(walk.include(&patterns, main)?);
    }
    Ok(options)
}

struct Walk<'v> {
    visit: &'v mut Visit,
    parents: Vec<PathBuf>,
    files: usize,
}

impl Walk<'_> {
    fn include(&mut self, patterns: &Value, from: &Path) -> Result<Options, Error> {
        let identity = from.canonicalize().unwrap_or_else(|_| from.to_owned());
        if self.parents.contains(&identity) {
            return Err(Error::in_file(from, "the file includes itself"));
        }
        self.parents.push(identity);
        let mut merged = Options::new();
        let patterns = patterns.as_array().map_or(std::slice::from_ref(patterns), Vec::as_slice);
        for pattern in patterns.iter().filter_map(Value::as_str).filter(|pattern| !pattern.is_empty()) {
            for path in expand(pattern, from, self.visit)? {
                // The minion rewrites this file as it runs, and it holds nothing for the agent.
                if path.ends_with("_schedule.conf") {
                    continue;
                }
                self.files += 1;
                if self.files > MAX_FILES {
                    return Err(Error::in_file(path, format!("more than {MAX_FILES} files are included")));
                }
                let mut options = self.visit.options(&path)?;
                if let Some(nested) = options.remove("include") {
                    options.extend(self.include(&nested, &path)?);
                }
                merge(&mut merged, options);
            }
        }
        self.parents.pop();
        Ok(merged)
    }
}

/// Mappings merge at any depth, and a list gains the items that it lacks.
fn merge(base: &mut Options, update: Options) {
    for (key, new) in update {
        match (base.entry(key).or_insert(Value::Null), new) {
            (Value::Object(old), Value::Object(new)) => merge(old, new),
            (Value::Array(old), Value::Array(mut new)) => {
                new.retain(|item| !old.contains(item));
                old.extend(new);
            }
            (old, new) => *old = new,
        }
    }
}

/// The paths that a shell pattern, relative to the file `from`, stands for.
fn expand(pattern: &str, from: &Path, visit: &mut Visit) -> Result<Vec<PathBuf>, Error> {
    let (start, pattern) = match (pattern.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => (home, rest),
        _ if pattern.starts_with('/') => ("/".into(), pattern),
        _ => (Path::new(".").join(from).with_file_name(""), pattern),
    };
    let mut paths = vec![start];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        paths =
            paths.iter().map(|folder| matching(folder, part, visit)).collect::<Result<Vec<_>, _>>()?.concat();
    }
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}

fn matching(folder: &Path, part: &str, visit: &mut Visit) -> Result<Vec<PathBuf>, Error> {
    let glob = Glob::new(part);
    if glob.is_literal() {
        return Ok(vec![folder.join(part)]);
    }
    visit.enter(folder)?;
    let entries = match folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(entries) => entries,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
        Err(error) => return Err(Error::in_file(folder, format!("cannot read: {error}"))),
    };
    let wanted = |name: &str| glob.matches(name) && (part.starts_with('.') || !name.starts_with('.'));
    Ok(entries.iter().filter(|e| wanted(&e.file_name().to_string_lossy())).map(|e| e.path()).collect())
}
