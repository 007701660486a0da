//! Covers the keys that a read touched with a few waits. No I/O.
//!
//! Consul can wait exactly on a key or a prefix that exists. A wait on one that does not ends at any write nearby,
//! and a reader cannot write a key to prevent that. So those reads are checked instead: together, in one
//! transaction, after a write nearby, and not too often.

use std::collections::BTreeMap;
use std::time::Duration;

use consul_mine_client::Read;
use consul_mine_layout::{Folder, LastingFolder, Prefix};
use consul_mine_read::{common_prefix, common_prefix_of};

/// Up to this many reads in one folder each get a wait, so that the folder's other hosts wake nobody.
const MAX_APART: usize = 3;
/// For keys that come in ordinary use: a host's first value, or the first host with a role.
const CHECK_OFTEN: Duration = Duration::from_secs(2);
/// For markers, which are nearly always absent, and for the copies of hosts that are out.
const CHECK_SELDOM: Duration = Duration::from_secs(8);
/// With fewer connections than this, two checks would crowd out the exact waits.
const ROOM_FOR_TWO_CHECKS: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Exact(Read),
    Check(Check),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Check {
    /// None takes in another.
    pub reads: Vec<Read>,
    /// How many keys they found.
    pub keys: usize,
    /// The least time between two checks that find no change.
    pub spacing: Duration,
    /// A prefix with no keys, whose wait ends at any write near the reads. `None` if no connection is free for it.
    pub wait_on: Option<String>,
}

/// Reads of which none takes in another, each with the number of keys that it found.
type Touched = BTreeMap<Read, usize>;

/// Reads that one exact wait covers.
struct Group<'a> {
    wait: Read,
    reads: Vec<&'a Read>,
    keys: usize,
}

/// The waits hold `connections` at most.
pub fn plan(touched: &Touched, prefix: &Prefix, connections: usize) -> Vec<Wait> {
    let root = prefix.root();
    let (mut groups, mut checked) = sort_out(touched, &root);
    let checks = loop {
        let mut uncovered = checked.clone();
        uncovered.retain(|read| !groups.iter().any(|group| group.wait.covers(read)));
        let checks = checks(&uncovered, touched, &root, connections);
        if groups.is_empty() || groups.len() + checks.len() <= connections {
            break checks;
        }
        if !join_nearest(&mut groups, &root) {
            let smallest = (0..groups.len()).min_by_key(|at| groups[*at].keys).expect("there are groups");
            checked.append(&mut groups.remove(smallest).reads);
        }
    };
    groups
        .into_iter()
        .map(|group| Wait::Exact(group.wait))
        .chain(checks.into_iter().map(Wait::Check))
        .collect()
}

/// The groups, in the order of their keys, and the reads that have to be checked.
fn sort_out<'a>(touched: &'a Touched, root: &str) -> (Vec<Group<'a>>, Vec<&'a Read>) {
    let mut folders: BTreeMap<&str, Vec<&Read>> = BTreeMap::new();
    for read in touched.keys() {
        folders.entry(read.text().rsplit_once('/').map_or("", |(folder, _)| folder)).or_default().push(read);
    }
    let (mut groups, mut checked) = (Vec::new(), Vec::new());
    for reads in folders.values() {
        let together = if reads.len() > MAX_APART { reads.len() } else { 1 };
        for reads in reads.chunks(together) {
            let keys = reads.iter().map(|read| touched[*read]).sum();
            // A host's copies have a folder of their own, so a wait for several takes in those of the whole fleet.
            if keys == 0 || top_folder(reads[0], root) == LastingFolder::Copies.name() {
                checked.extend(reads);
            } else {
                groups.push(Group { wait: cover(reads), reads: reads.to_vec(), keys });
            }
        }
    }
    groups.sort_by(|left, right| left.wait.text().cmp(right.wait.text()));
    (groups, checked)
}

/// Makes one group of those whose keys share the longest prefix. False if that would be a wait on the whole mine,
/// which Consul would walk at every write.
fn join_nearest(groups: &mut Vec<Group>, root: &str) -> bool {
    let shared = groups.windows(2).map(|pair| common_prefix(pair[0].wait.text(), pair[1].wait.text()));
    let within_a_folder =
        shared.filter(|start| start.strip_prefix(root).is_some_and(|rest| rest.contains('/')));
    let Some(longest) = within_a_folder.max_by_key(|start| start.len()) else { return false };
    let wait = Read::Tree(longest.to_owned());
    let first = groups.partition_point(|group| group.wait.text() < wait.text());
    let mut joined = Group { wait: wait.clone(), reads: Vec::new(), keys: 0 };
    for group in groups.extract_if(.., |group| wait.covers(&group.wait)) {
        joined.reads.extend(group.reads);
        joined.keys += group.keys;
    }
    groups.insert(first, joined);
    true
}

fn checks(reads: &[&Read], touched: &Touched, root: &str, connections: usize) -> Vec<Check> {
    let (mut often, mut seldom): (Vec<&Read>, Vec<&Read>) = reads.iter().partition(|read| {
        let is_ordinary = matches!(
            Folder::parse(top_folder(read, root)),
            Some(Folder::Data | Folder::Grains | Folder::Hosts | Folder::Index)
        );
        is_ordinary && !read.text().contains("/==/")
    });
    if connections < ROOM_FOR_TWO_CHECKS && !often.is_empty() {
        often.append(&mut seldom);
    }
    let check = |(reads, spacing): (Vec<&Read>, Duration)| Check {
        keys: reads.iter().map(|read| touched[*read]).sum(),
        spacing,
        // No key has a comma.
        wait_on: (connections > 0).then(|| format!("{},", cover(&reads).text())),
        reads: reads.into_iter().cloned().collect(),
    };
    let both = [(often, CHECK_OFTEN), (seldom, CHECK_SELDOM)];
    both.into_iter().filter(|(reads, _)| !reads.is_empty()).map(check).collect()
}

fn cover(reads: &[&Read]) -> Read {
    match reads {
        [only] => (*only).clone(),
        _ => Read::Tree(common_prefix_of(reads.iter().map(|read| read.text())).to_owned()),
    }
}

fn top_folder<'a>(read: &'a Read, root: &str) -> &'a str {
    read.text().strip_prefix(root).and_then(|rest| rest.split('/').next()).unwrap_or_default()
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
