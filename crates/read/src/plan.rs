//! Which reads answer a target. No I/O.

use std::collections::BTreeSet;

use consul_mine_client::{MAX_TXN_OPS, Read};
use consul_mine_layout::escape::{initials, unescape};
use consul_mine_layout::index::Search;
use consul_mine_layout::{Column, Prefix};
use consul_mine_target::{Runaway, Target, Test};

use crate::scope::Scope;
use crate::span::{Span, common_start_of};
use crate::{KeepGrains, Want};

/// Up to this many named hosts, their grains cost less to read than a large term of the index might.
const MAX_NAMED_BY_GRAINS: usize = 30;
/// A watch holds a connection open for each folder of the index that it reads.
const MAX_INDEX_READS: usize = 40;
/// A transaction is closed at this many hosts, so that Consul builds several replies side by side.
const HOSTS_PER_BATCH: usize = 700;

pub struct Plan<'a> {
    pub prefix: &'a Prefix,
    pub target: &'a Target,
    pub want: &'a Want,
    /// The terms that the index decides, by their position in the target.
    pub searches: Vec<(usize, Search<'a>)>,
    /// The hosts that can match.
    pub scope: Scope,
}

pub enum Strategy {
    /// Ids decide.
    Ids,
    /// One snapshot of the index. A host in `unseen` can match with no key in it, as under `not`, so its
    /// values are part of that snapshot. The other hosts' values are read once it is known who they are.
    Index { reads: Vec<Read>, unseen: Scope },
    /// Each host's grains are read with its values.
    Grains,
}

/// One transaction.
pub struct Batch<'a> {
    pub spans: &'a [Span],
    pub reads: Vec<Read>,
}

impl<'a> Plan<'a> {
    pub fn new(prefix: &'a Prefix, target: &'a Target, want: &'a Want) -> Self {
        let searches = target.terms().iter().enumerate().filter_map(|(position, term)| match &term.test {
            Test::Grain(test) => Some((position, Search::new(test)?)),
            _ => None,
        });
        // A row has one bit for each. The rest are left to the grains.
        let searches = searches.take(u64::BITS as usize).collect();
        Self { prefix, target, want, searches, scope: Scope::of(target, &|_| false) }
    }

    pub fn strategy(&self) -> Strategy {
        let keeps_grains = self.want.grains != KeepGrains::None;
        if !keeps_grains && self.target.terms().iter().all(|term| matches!(term.test, Test::Id(_))) {
            return Strategy::Ids;
        }
        let is_few = self.scope.starts.is_empty() && self.scope.ids.len() <= MAX_NAMED_BY_GRAINS;
        let unseen = Scope::of(self.target, &|term| self.searches.iter().any(|(own, _)| *own == term));
        if is_few || self.searches.is_empty() || (keeps_grains && !unseen.is_empty()) {
            return Strategy::Grains;
        }
        let mut reads = self.index_reads();
        let index_reads = reads.len();
        reads.extend(self.reads(&unseen.spans(), false));
        if index_reads > MAX_INDEX_READS || reads.len() > MAX_TXN_OPS {
            return Strategy::Grains;
        }
        Strategy::Index { reads, unseen }
    }

    /// Whether a host can match, for all that its escaped id says.
    pub fn admits(&self, id: &str) -> Result<bool, Runaway> {
        Ok(self.verdict(id, |_| None)? != Some(false))
    }

    /// The verdict from an escaped id, and from what the index says of each search. `None` if it takes the
    /// host's grains.
    pub fn verdict(&self, id: &str, index: impl Fn(usize) -> Option<bool>) -> Result<Option<bool>, Runaway> {
        let Some(id) = unescape(id) else { return Ok(Some(false)) };
        self.target.decide(&|term| match &self.target.terms()[term].test {
            Test::Id(test) => test.matches(&id).map(Some),
            _ => Ok(self.searches.iter().position(|(own, _)| *own == term).and_then(&index)),
        })
    }

    fn index_reads(&self) -> Vec<Read> {
        let id_start = self.scope.common_start();
        let starts: BTreeSet<_> =
            self.searches.iter().flat_map(|(_, search)| search.key_starts(id_start)).collect();
        let index = starts.into_iter().map(|start| format!("{}index/{start}", self.prefix.root()));
        index.chain([self.prefix.folder(&Column::Unindexed) + id_start]).map(Read::Tree).collect()
    }

    /// The folders that [`Self::index_reads`] reads in.
    pub fn index_folders(&self) -> BTreeSet<String> {
        let paths = self.searches.iter().flat_map(|(_, search)| search.paths());
        let index = paths.map(|path| format!("{}index/{path}/", self.prefix.root()));
        index.chain([self.prefix.folder(&Column::Unindexed)]).collect()
    }

    /// The folders that hold what is wanted of a host.
    pub fn value_folders(&self) -> BTreeSet<String> {
        self.columns(false)
            .into_iter()
            .chain(self.markers())
            .map(|column| self.prefix.folder(&column))
            .collect()
    }

    /// The spans of the scope. The whole fleet is cut up by its ids' first characters, so that we can parse one
    /// reply while Consul builds the next.
    pub fn scope_spans(&self) -> Vec<Span> {
        if !self.scope.starts.contains("") || self.columns(false).len() > 1 {
            return self.scope.spans();
        }
        // Most ids start with a small letter, and the batches each get a third of those.
        let weight =
            |initial: char| if initial.is_ascii_lowercase() { HOSTS_PER_BATCH.div_ceil(9) } else { 0 };
        initials().map(|initial| Span::Prefix { start: initial.into(), hosts: weight(initial) }).collect()
    }

    /// One of the folders that a batch reads.
    pub fn first_folder(&self, with_grains: bool) -> String {
        self.prefix.folder(self.columns(with_grains).first().unwrap_or(&Column::Grains))
    }

    /// Transactions that read these spans. All keys of a host are in the same one.
    pub fn batches<'s>(&self, spans: &'s [Span], with_grains: bool) -> Vec<Batch<'s>> {
        let room = (MAX_TXN_OPS - self.want.functions.len()) / self.columns(with_grains).len().max(1);
        let mut batches = Vec::new();
        let mut rest = spans;
        while !rest.is_empty() {
            let mut hosts = 0;
            let mut size = 0;
            while size < room.min(rest.len()) && hosts < HOSTS_PER_BATCH {
                hosts += rest[size].hosts();
                size += 1;
            }
            let (spans, after) = rest.split_at(size);
            batches.push(Batch { spans, reads: self.reads(spans, with_grains) });
            rest = after;
        }
        batches
    }

    fn reads(&self, spans: &[Span], with_grains: bool) -> Vec<Read> {
        let mut reads = Vec::new();
        for folder in self.columns(with_grains).iter().map(|column| self.prefix.folder(column)) {
            reads.extend(spans.iter().map(|span| match span {
                Span::Host(id) => Read::Key(format!("{folder}{id}")),
                Span::Prefix { start, .. } => Read::Tree(format!("{folder}{start}")),
            }));
        }
        // Few hosts have a marker, so one read finds those of all the spans.
        let start = common_start_of(spans.iter().map(Span::start));
        let markers = self.markers().filter(|_| !spans.is_empty());
        reads.extend(markers.map(|column| Read::Tree(self.prefix.folder(&column) + start)));
        reads
    }

    /// With no function to ask for, a host's record is what shows it to be alive.
    fn columns(&self, with_grains: bool) -> Vec<Column> {
        let needs_record =
            self.want.records || (self.want.functions.is_empty() && self.want.grains == KeepGrains::None);
        let data = self.want.functions.iter().cloned().map(Column::Data);
        data.chain(needs_record.then_some(Column::Hosts))
            .chain(with_grains.then_some(Column::Grains))
            .collect()
    }

    fn markers(&self) -> impl Iterator<Item = Column> {
        self.want.functions.iter().cloned().map(Column::Restricted)
    }
}
