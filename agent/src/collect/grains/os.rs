//! The `os*` grains, from the distribution's release files.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{os_names, read};

pub(super) struct Sources {
    os_release: String,
    lsb_release: String,
    /// The first line of a file such as `/etc/centos-release`.
    release_line: ReleaseLine,
    debian_version: String,
    cpu: String,
}

impl Sources {
    pub fn read() -> Self {
        Self::new(read, sysinfo::System::cpu_arch())
    }

    fn new(read: impl Fn(&str) -> Option<String>, cpu: String) -> Self {
        Self {
            os_release: read("/etc/os-release").or_else(|| read("/usr/lib/os-release")).unwrap_or_default(),
            lsb_release: read("/etc/lsb-release").unwrap_or_default(),
            release_line: ReleaseLine::find(&read),
            debian_version: read("/etc/debian_version").unwrap_or_default(),
            cpu,
        }
    }
}

/// A file of shell assignments.
struct Fields(BTreeMap<String, String>);

impl Fields {
    fn parse(text: &str) -> Self {
        let field = |line: &str| {
            let (name, value) = line.trim().split_once('=')?;
            Some((name.to_owned(), shlex::split(value)?.join(" ")))
        };
        Self(text.lines().filter_map(field).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim())
    }
}

struct Distribution<'a> {
    os: String,
    full_name: &'a str,
    release: &'a str,
    codename: String,
}

pub(super) fn grains(sources: &Sources) -> Map<String, Value> {
    let (fields, lsb) = (Fields::parse(&sources.os_release), Fields::parse(&sources.lsb_release));
    let Distribution { os, full_name, release, codename } = identify(sources, &fields, &lsb);
    let family = os_names::family(&os);
    let part = |part: &str| part.parse::<u64>().map_or_else(|_| part.into(), Value::from);
    let parts: Vec<Value> = release.split('.').map(part).collect();
    let major = parts[0].as_u64();
    let finger_name =
        if ["Debian", "Raspbian", "AlmaLinux"].contains(&os.as_str()) { &os } else { full_name };
    let finger_release = match os.as_str() {
        "Ubuntu" | "Pop" | "NixOS" => release,
        _ => release.split('.').next().unwrap_or_default(),
    };

    let mut grains = Map::new();
    let mut set = |name: &str, value: Value| grains.insert(name.to_owned(), value);
    set("os", os.as_str().into());
    set("os_family", family.into());
    set("osarch", os_names::architecture(family, &sources.cpu).into());
    set("oscodename", codename.into());
    set("osfullname", full_name.into());
    set("osrelease", release.into());
    if !release.is_empty() {
        set("osfinger", format!("{finger_name}-{finger_release}").into());
        set("osrelease_info", parts.into());
    }
    if let Some(major) = major {
        set("osmajorrelease", major.into());
    }
    grains
}

fn identify<'a>(sources: &'a Sources, fields: &'a Fields, lsb: &'a Fields) -> Distribution<'a> {
    let full_name = fields.get("NAME").or(lsb.get("DISTRIB_ID")).unwrap_or("Linux");
    let has_lsb = lsb.get("DISTRIB_ID").is_some();
    let (release, codename) = if has_lsb {
        (lsb.get("DISTRIB_RELEASE"), lsb.get("DISTRIB_CODENAME"))
    } else {
        // The format's own default.
        let pretty_name = fields.get("PRETTY_NAME").or(fields.get("NAME").and(Some("Linux")));
        (fields.get("VERSION_ID"), fields.get("VERSION_CODENAME").or(pretty_name))
    };
    // CentOS Linux has only its major version in os-release.
    let is_vague =
        codename.is_some_and(|name| name.contains("CentOS Linux 7") || name.contains("CentOS Linux 8"));
    let release = release.filter(|_| !is_vague).unwrap_or_else(|| fullest_version(sources, fields));
    let os = os_names::os(full_name);
    let codename = match codename.unwrap_or_default() {
        name if name.is_empty() || name.contains("Red Hat") => {
            let stated = fields.get("VERSION_CODENAME").or(fields.get("UBUNTU_CODENAME"));
            let in_version = || codename_in_version(fields.get("VERSION")?);
            stated.or_else(in_version).unwrap_or(&sources.release_line.codename)
        }
        name if os == "AstraLinuxSE" => {
            bracketed(name).and_then(|name| name.split(' ').next()).unwrap_or(name)
        }
        name if os == "Rocky" || os == "AlmaLinux" => bracketed(name).unwrap_or(name),
        name => name,
    };
    let codename = if os == "AstraLinuxSE" { codename.to_lowercase() } else { codename.to_owned() };
    let mut found = Distribution { os, full_name, release, codename };
    if !has_lsb {
        // Mendel states its version only as the third word of this.
        if fields.get("ID") == Some("mendel") {
            found.release =
                fields.get("PRETTY_NAME").and_then(|name| name.split(' ').nth(2)).unwrap_or(release);
        }
        adjust_for_suse(&mut found, fields);
    }
    found
}

/// Where no version is stated, Salt takes the first with the most dots that it can find.
fn fullest_version<'a>(sources: &'a Sources, fields: &'a Fields) -> &'a str {
    let mut kin =
        [fields.get("ID"), fields.get("ID_LIKE")].into_iter().flatten().flat_map(str::split_whitespace);
    let versions = [
        fields.get("VERSION_ID"),
        Some(sources.release_line.version.as_str()),
        fields.get("PRETTY_NAME").and_then(version_in),
        kin.any(|id| id == "debian").then_some(sources.debian_version.trim()),
    ];
    let found = versions.into_iter().flatten().filter(|version| !version.is_empty());
    found.min_by_key(|version| Reverse(version.matches('.').count())).unwrap_or_default()
}

/// The words of `12 (bookworm)` or `14.04, Trusty Tahr`.
fn codename_in_version(version: &str) -> Option<&str> {
    let is_digit = |c: char| c.is_ascii_digit();
    let in_brackets = bracketed(version).filter(|name| !name.contains(is_digit));
    let after_comma = || version.split_once(',')?.1.split(is_digit).next().map(str::trim);
    in_brackets.or_else(after_comma).filter(|name| !name.is_empty())
}

fn adjust_for_suse<'a>(found: &mut Distribution<'a>, fields: &'a Fields) {
    // Both `cpe:/o:VENDOR:PRODUCT:VERSION` and `cpe:2.3:o:VENDOR:PRODUCT:VERSION` are in use.
    let cpe = fields.get("CPE_NAME").unwrap_or_default();
    let cpe: Vec<_> = cpe.split(':').skip(if cpe.starts_with("cpe:2.3:") { 3 } else { 2 }).collect();
    if let [vendor @ ("suse" | "opensuse"), _, version, ..] = cpe.as_slice() {
        found.os = "SUSE".into();
        if found.full_name == "openSUSE Leap" {
            found.full_name = "Leap";
        }
        if *vendor == "opensuse" && *version != "*" {
            found.release = version;
        }
    }
    if let (Some(product), Some(version)) =
        (fields.get("SUSE_SUPPORT_PRODUCT"), fields.get("SUSE_SUPPORT_PRODUCT_VERSION"))
    {
        found.codename = fields.get("SUSE_PRETTY_NAME").map_or(format!("{product} {version}"), str::to_owned);
        found.release = version;
        if product == "SUSE Linux Micro" {
            found.full_name = "SL-Micro";
        }
    }
}

fn bracketed(text: &str) -> Option<&str> {
    Some(text.split_once('(')?.1.split_once(')')?.0)
}

/// In Salt's order, which is that of the alphabet.
const RELEASE_FILES: &str = "SuSE-release almalinux-release alpine-release altlinux-release arch-release centos-release \
    fedora-release gentoo-release mageia-release manjaro-release oracle-release redhat-release rocky-release \
    slackware-version";

/// A line such as `CentOS Linux release 7.9.2009 (Core)`, which Salt turns to where os-release is silent.
#[derive(Default)]
struct ReleaseLine {
    version: String,
    codename: String,
}

impl ReleaseLine {
    fn find(read: impl Fn(&str) -> Option<String>) -> Self {
        let mut texts = RELEASE_FILES.split_whitespace().filter_map(|name| read(&format!("/etc/{name}")));
        let text = texts.find(|text| !text.trim().is_empty()).unwrap_or_default();
        let line = text.lines().next().unwrap_or_default().trim();
        let Some(version) = version_in(line) else { return Self::default() };
        Self { version: version.to_owned(), codename: split_codename(line).1.to_owned() }
    }
}

/// The word that ends the line, but for a codename and `LTS`, from its first digit on. A name has to precede it.
fn version_in(line: &str) -> Option<&str> {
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

#[cfg(test)]
mod tests {
    use super::*;

    /// `test_native.py` checks the same cases against Salt.
    #[test]
    fn the_sample_distributions_get_salts_grains() {
        for line in include_str!("../../../../tests/cases/os-release.jsonl").lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let sources =
                Sources::new(|path| case["files"][path].as_str().map(str::to_owned), "x86_64".into());
            let mut found = grains(&sources);
            let debian = found["os_family"] == "Debian";
            assert_eq!(found.remove("osarch").unwrap(), if debian { "amd64" } else { "x86_64" });
            assert_eq!(Value::from(found), case["grains"], "{}", case["name"]);
        }
    }
}
