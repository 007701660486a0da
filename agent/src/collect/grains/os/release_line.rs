//! A line such as `CentOS Linux release 7.9.2009 (Core)`, which Salt turns to where os-release is silent.

/// In Salt's order, which is that of the alphabet.
const FILES: &str = "SuSE-release almalinux-release alpine-release altlinux-release arch-release centos-release \
    fedora-release gentoo-release mageia-release manjaro-release oracle-release redhat-release rocky-release \
    slackware-version";

#[derive(Default)]
pub(super) struct ReleaseLine {
    pub version: String,
    pub codename: String,
}

impl ReleaseLine {
    pub fn find(read: impl Fn(&str) -> Option<String>) -> Self {
        let mut texts = FILES.split_whitespace().filter_map(|name| read(&format!("/etc/{name}")));
        let text = texts.find(|text| !text.trim().is_empty()).unwrap_or_default();
        let line = text.lines().next().unwrap_or_default().trim();
        let Some(version) = version_in(line) else { return Self::default() };
        Self { version: version.to_owned(), codename: split_codename(line).1.to_owned() }
    }
}

/// The word that ends the line, but for a codename and `LTS`, from its first digit on. A name has to precede it.
pub(super) fn version_in(line: &str) -> Option<&str> {
    let rest = split_codename(line.trim()).0.trim_end();
    let rest = rest.strip_suffix("LTS").unwrap_or(rest).trim_end();
    let before =
        rest.trim_end_matches(|c: char| c.is_ascii_digit() || c.is_ascii_lowercase() || ".+-".contains(c));
    let version = rest[before.len()..].trim_start_matches(|c: char| !c.is_ascii_digit());
    (!version.is_empty() && version.len() < rest.len()).then_some(version)
}

fn split_codename(line: &str) -> (&str, &str) {
    line.strip_suffix(')').and_then(|line| line.split_once('(')).unwrap_or((line, ""))
}
