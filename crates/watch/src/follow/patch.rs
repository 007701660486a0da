//! Brings a large answer up to date by reading only around the values that changed.
//!
//! Consul does not say which key ended a wait. It does give the index of any prefix, so the parts of a folder that
//! have not changed can be ruled out. What cannot be shown to concern single hosts alone takes a whole read.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use consul_mine_client::{Kv, MAX_TXN_OPS, Read};
use consul_mine_layout::escape::initials;
use consul_mine_layout::{Column, FORMAT, HostId, Prefix};
use consul_mine_read::{Error, Found, Json, KeepGrains, Query, Session, States, common_prefix, read_from};
use consul_mine_target::{Target, Test};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::REQUESTS_AT_ONCE;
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
    pub found: Rc<Found>,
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
    ) -> Result<Option<Rc<Found>>, Error> {
        let Some(changed) = self.changed_hosts(kv, prefix, query, wait, since).await? else {
            return Ok(None);
        };
        for id in &changed {
            if !(self.patch_values(kv, prefix, query, id).await?
                || self.patch_place(kv, prefix, query, id).await?)
            {
                return Ok(None);
            }
        }
        Ok(Some(self.found.clone()))
    }

    /// `None` if too many have changed, or the wait is not for the values of one function.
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
            let (mut known, mut changed) = (Vec::new(), Vec::new());
            let snapshot = kv.complete_snapshot(reads, |entry| {
                known.extend(keys.binary_search_by(|key| key.as_str().cmp(&entry.key)));
                if entry.modify_index > since {
                    changed.push(entry.key.into_owned());
                }
            });
            snapshot.await.map(|()| (known, changed))
        });
        let (known, changed): (Vec<_>, Vec<_>) = try_join_all(snapshots).await?.into_iter().unzip();
        let known: BTreeSet<usize> = known.into_iter().flatten().collect();
        let gone = keys.into_iter().enumerate().filter(|(at, _)| !known.contains(at)).map(|(_, key)| key);
        let changed = changed.into_iter().flatten().chain(gone);
        let changed: BTreeSet<_> = changed.filter_map(|key| Some(prefix.parse_key(&key)?.1)).collect();
        Ok((changed.len() <= MAX_CHANGED).then_some(changed))
    }

    /// Reads a host that may have joined or left. False unless that has no bearing on the rest of the answer.
    async fn patch_place(
        &mut self,
        kv: &impl Kv,
        prefix: &Prefix,
        query: &Query,
        id: &HostId,
    ) -> Result<bool, Error> {
        let is_odd = self.found.unjudged.iter().any(|host| host.id == *id);
        if query.states != States::Up || query.strict || is_odd {
            return Ok(false);
        }
        let alone = Query { target: Target::only(id.as_str()).into(), ..query.clone() };
        let mut found = read_from(kv, prefix, &alone, 1).await?;
        // Whether hosts that return make a refill turns on all that match. One that joins in several steps ends with
        // a write that only a new plan waits for.
        let signs =
            [Read::Tree(prefix.folder(&Column::Returned)), Read::Key(prefix.key(&Column::Unindexed, id))];
        if !kv.stored(&signs).await?.is_empty() || !found.warnings.is_empty() {
            return Ok(false);
        }
        let position = self.found.hosts.binary_search_by(|(own, _)| own.cmp(id));
        let datacenter = self.found.hosts.first().and_then(|(_, host)| host.datacenter.clone());
        let hosts = &mut Rc::make_mut(&mut self.found).hosts;
        match (position, found.hosts.pop()) {
            // The index of the whole read is what would show its keys to be old, should a restore bring them back.
            (Ok(at), None) if hosts[at].1.written_at <= self.index => _ = hosts.remove(at),
            (position, Some((id, mut host))) if query.target.judge_by_id(id.as_str()) == Some(true) => {
                host.datacenter = datacenter;
                match position {
                    Ok(at) => hosts[at].1 = host,
                    Err(at) => hosts.insert(at, (id, host)),
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// False unless the host is in the answer, and one snapshot shows that only its values have changed.
    async fn patch_values(
        &mut self,
        kv: &impl Kv,
        prefix: &Prefix,
        query: &Query,
        id: &HostId,
    ) -> Result<bool, Error> {
        let Ok(position) = self.found.hosts.binary_search_by(|(own, _)| own.cmp(id)) else {
            return Ok(false);
        };
        let host = &mut Rc::make_mut(&mut self.found).hosts[position].1;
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
        // The client takes these for waits, and does not make them take turns.
        let indexes: Vec<_> = stream::iter(indexes).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        for (part, prefix, has_changed) in indexes {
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
