//! Brings a large answer up to date by reading only around the values that changed.
//!
//! Consul does not say which key ended a wait. It does give the index of any prefix, so the parts of a folder that
//! have not changed can be ruled out. Anything but a new value of a host that is in the answer takes a whole read.

use std::collections::BTreeSet;
use std::time::Duration;

use consul_mine_client::{Error, Kv, MAX_TXN_OPS, Read};
use consul_mine_layout::escape::initials;
use consul_mine_layout::{Column, FORMAT, HostId, Prefix};
use consul_mine_read::{Found, Json, KeepGrains, Query, Session, common_prefix};
use consul_mine_target::Test;
use futures_util::future::try_join_all;

use super::waits::best_separator;

/// Up to this many keys are read about as fast as their parts are ruled out.
const MAX_READ_WHOLE: usize = 500;
/// A part with fewer keys is read about as fast as its index is asked for.
const MIN_TO_RULE_OUT: usize = 50;
/// Each character by which a prefix is narrowed costs a transaction, for the keys that may have come beside it.
const MAX_READS: usize = 16 * MAX_TXN_OPS;
/// Each changed host is read again by name.
const MAX_CHANGED: usize = 16;
/// This many keys are enough to choose a separator by.
const SAMPLE: usize = 64;

pub fn is_worthwhile(found: &Found) -> bool {
    found.hosts.len() > MAX_READ_WHOLE && found.refill.is_none()
}

/// An answer, as a whole read found it and patches have changed it since.
pub struct Base {
    pub found: Found,
    /// What the whole read touched.
    pub reads: Vec<Read>,
    /// The index that the whole read reflected.
    pub index: u64,
}

impl Base {
    /// The answer after what has changed within `wait` since an index. `None` if that takes a whole read.
    pub async fn patch(
        &mut self,
        kv: &impl Kv,
        prefix: &Prefix,
        query: &Query,
        wait: &Read,
        since: u64,
    ) -> Result<Option<Found>, Error> {
        let Some(changed) = self.changed_hosts(kv, prefix, query, wait, since).await? else {
            return Ok(None);
        };
        for id in &changed {
            if !self.patch_host(kv, prefix, query, id).await? {
                return Ok(None);
            }
        }
        Ok(Some(self.found.clone()))
    }

    /// `None` if a key has gone, too many have changed, or the wait is not for the values of one function.
    async fn changed_hosts(
        &self,
        kv: &impl Kv,
        prefix: &Prefix,
        query: &Query,
        wait: &Read,
        since: u64,
    ) -> Result<Option<BTreeSet<HostId>>, Error> {
        let mut columns = query.want.functions.iter().map(|name| Column::Data(name.clone())).enumerate();
        let Some((function, column)) = columns.find(|(_, own)| wait.text().starts_with(&prefix.folder(own)))
        else {
            return Ok(None);
        };
        let holders = self.found.hosts.iter().filter(|(_, host)| host.value(function).is_some());
        let live = holders.filter(|(_, host)| host.session.is_some());
        let mut keys: Vec<_> =
            live.map(|(id, _)| prefix.key(&column, id)).filter(|key| wait.finds(key)).collect();
        keys.sort_unstable();

        let unchanged = unchanged_prefixes(kv, &keys, since).await?;
        let mut reads = Vec::new();
        for read in self.reads.iter().filter(|read| *read == wait || wait.covers(read)) {
            leave_out(read.clone(), &unchanged, &mut reads);
        }
        if unchanged.is_empty() || reads.len() > MAX_READS {
            return Ok(None);
        }
        keys.retain(|key| !unchanged.iter().any(|own| key.starts_with(own)));
        // A missing key makes its transaction run twice, so those that are read by name go together.
        reads.sort_unstable();

        let snapshots = reads.chunks(MAX_TXN_OPS).map(|reads| async {
            let (mut known, mut changed) = (0, Vec::new());
            let snapshot = kv.complete_snapshot(reads, |entry| {
                known += usize::from(keys.binary_search_by(|key| key.as_str().cmp(&entry.key)).is_ok());
                if entry.modify_index > since {
                    changed.extend(prefix.parse_key(&entry.key).map(|(_, id)| id));
                }
            });
            snapshot.await.map(|()| (known, changed))
        });
        let (known, changed): (Vec<usize>, Vec<_>) = try_join_all(snapshots).await?.into_iter().unzip();
        let changed: BTreeSet<_> = changed.into_iter().flatten().collect();
        Ok((known.iter().sum::<usize>() == keys.len() && changed.len() <= MAX_CHANGED).then_some(changed))
    }

    /// False unless the host is in the answer, and one snapshot shows that only its values have changed.
    async fn patch_host(
        &mut self,
        kv: &impl Kv,
        prefix: &Prefix,
        query: &Query,
        id: &HostId,
    ) -> Result<bool, Error> {
        let Ok(position) = self.found.hosts.binary_search_by(|(own, _)| own.cmp(id)) else {
            return Ok(false);
        };
        let host = &mut self.found.hosts[position].1;
        // The record changes whenever a key of the host comes or goes, and during a change in several transactions.
        let mut columns = vec![(None, Column::Hosts)];
        let turns_on_grains = !query.target.terms().iter().all(|term| matches!(term.test, Test::Id(_)));
        if turns_on_grains || query.want.grains != KeepGrains::None {
            columns.push((None, Column::Grains));
        }
        let functions = query.want.functions.iter().enumerate().filter(|(at, _)| host.value(*at).is_some());
        columns.extend(functions.map(|(at, name)| (Some(at), Column::Data(name.clone()))));
        if columns.len() > MAX_TXN_OPS {
            return Ok(false);
        }

        let reads: Vec<_> = columns.iter().map(|(_, column)| Read::Key(prefix.key(column, id))).collect();
        let stored = kv.stored(&reads).await?;
        if stored.len() != columns.len() {
            return Ok(false);
        }
        for ((function, _), (_, key)) in columns.iter().zip(stored) {
            if key.flags > FORMAT || key.session.map(|session| Session::new(&session.0)) != host.session {
                return Ok(false);
            }
            match (function, key.index > self.index) {
                (_, false) => {}
                (None, true) => return Ok(false),
                (Some(function), true) => {
                    let Ok(value) = Json::new(key.value.to_vec()) else { return Ok(false) };
                    host.set_value(*function, value);
                    host.written_at = host.written_at.max(key.index);
                    host.changed_at = host.changed_at.max(key.index);
                }
            }
        }
        Ok(true)
    }
}

/// Prefixes of the sorted `keys` under which nothing has changed since an index. None takes in another.
async fn unchanged_prefixes(kv: &impl Kv, keys: &[String], since: u64) -> Result<Vec<String>, Error> {
    let (mut unchanged, mut changed) = (Vec::new(), vec![keys]);
    while let Some(keys) = changed.pop() {
        if keys.len() <= MAX_READ_WHOLE {
            continue;
        }
        let depth = shared_prefix(keys).len();
        let parts = keys.chunk_by(|left, right| left.as_bytes().get(depth) == right.as_bytes().get(depth));
        let indexes = parts.filter(|part| part.len() >= MIN_TO_RULE_OUT).map(|part| async move {
            let prefix = &part[0][..=depth];
            let sample: Vec<_> = part.iter().step_by(part.len().div_ceil(SAMPLE)).cloned().collect();
            let separator = best_separator(prefix, &sample).unwrap_or('/');
            let listing = kv.wait_for_tree(prefix, separator, 0, Duration::ZERO).await?;
            // A prefix whose keys were all deleted at once leaves no trace of that in its index.
            Ok::<_, Error>((part, prefix, listing.index > since || listing.names.is_empty()))
        });
        for (part, prefix, has_changed) in try_join_all(indexes).await? {
            if has_changed { changed.push(part) } else { unchanged.push(prefix.to_owned()) }
        }
    }
    Ok(unchanged)
}

fn shared_prefix(sorted: &[String]) -> &str {
    common_prefix(&sorted[0], &sorted[sorted.len() - 1])
}

/// Adds reads that find what `read` does, but for the keys under the `prefixes`.
fn leave_out(read: Read, prefixes: &[String], reads: &mut Vec<Read>) {
    if prefixes.iter().any(|prefix| read.text().starts_with(prefix)) {
        return;
    }
    match read {
        Read::Tree(own) if prefixes.iter().any(|prefix| prefix.starts_with(&own)) => {
            initials().for_each(|next| leave_out(Read::Tree(format!("{own}{next}")), prefixes, reads));
            if !own.ends_with('/') {
                reads.push(Read::Key(own));
            }
        }
        read => reads.push(read),
    }
}

#[cfg(test)]
#[path = "patch_tests.rs"]
mod tests;
