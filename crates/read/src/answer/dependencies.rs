//! The keys whose change could change an answer.

use std::collections::BTreeMap;

use consul_mine_client::Read;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependencies {
    /// `None` for the local one.
    pub datacenter: Option<String>,
    /// Single keys and prefixes of keys, each with the number of keys that it found. None takes in another.
    pub reads: BTreeMap<Read, usize>,
}

impl Dependencies {
    /// Each of `uncut` stands for the `reads` into which it was cut up.
    pub(crate) fn new(mut reads: Vec<(Read, usize)>, uncut: Vec<Read>) -> Self {
        // A prefix then comes right before all that it takes in.
        reads.sort_unstable_by(|(left, _), (right, _)| left.text().cmp(right.text()).then(right.cmp(left)));
        reads.dedup_by(|(read, _), (kept, _)| read == kept || kept.covers(read));
        for whole in uncut {
            if !reads.iter().any(|(read, _)| read.covers(&whole)) {
                let keys = reads.extract_if(.., |(read, _)| whole.covers(read)).map(|(_, keys)| keys).sum();
                reads.push((whole, keys));
            }
        }
        Self { datacenter: None, reads: reads.into_iter().collect() }
    }
}

/// Counts the keys that each read of a snapshot finds. They come read by read, and sorted within each.
pub(crate) struct Counter {
    counts: Vec<(Read, usize)>,
    position: usize,
    last_key: String,
}

impl Counter {
    pub fn new(reads: &[Read]) -> Self {
        Self {
            counts: reads.iter().map(|read| (read.clone(), 0)).collect(),
            position: 0,
            last_key: String::new(),
        }
    }

    pub fn add(&mut self, key: &str) {
        if *key <= *self.last_key {
            self.position += 1;
        }
        key.clone_into(&mut self.last_key);
        while let Some((read, count)) = self.counts.get_mut(self.position) {
            if read.finds(key) {
                *count += 1;
                return;
            }
            self.position += 1;
        }
    }

    pub fn finish(self) -> Vec<(Read, usize)> {
        self.counts
    }
}
