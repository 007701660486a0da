//! The transactions that read some parts of some hosts. All keys of a host are in the same one. No I/O.

use consul_mine_client::{MAX_TXN_OPS, Read};
use consul_mine_layout::{Column, LastingFolder};

use crate::plan::Plan;
use crate::span::{Span, common_start_of};

/// A transaction is closed at this many hosts, so that Consul builds several replies side by side.
pub const HOSTS_PER_BATCH: usize = 700;

/// Which keys of a host to read.
#[derive(Clone, Copy, Default)]
pub struct Parts {
    pub record: bool,
    /// With the marks that go into a host's details, if those are wanted.
    pub manifest: bool,
    pub grains: bool,
    pub values: bool,
    /// Of the grains and the values that are wanted. Only hosts that are read by name have theirs read.
    pub copies: bool,
}

/// One transaction.
pub struct Batch<'a> {
    pub spans: &'a [Span],
    pub reads: Vec<Read>,
}

impl Plan<'_> {
    pub fn batches<'s>(&self, spans: &'s [Span], parts: Parts) -> Vec<Batch<'s>> {
        let per_host = self.folders(parts).len() + self.copied_columns(parts).len();
        let room = (MAX_TXN_OPS - self.sparse_folders(parts).len()) / per_host.max(1);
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
            batches.push(Batch { spans, reads: self.reads(spans, parts) });
            rest = after;
        }
        batches
    }

    /// In the order that [`crate::rows`] relies on.
    pub fn reads(&self, spans: &[Span], parts: Parts) -> Vec<Read> {
        let mut reads = Vec::new();
        if spans.is_empty() {
            return reads;
        }
        for folder in self.folders(parts) {
            reads.extend(spans.iter().map(|span| match span {
                Span::Host(id) => Read::Key([&folder, id.as_str()].concat()),
                Span::Prefix { start, .. } => Read::Tree([&folder, start.as_str()].concat()),
            }));
        }
        let start = common_start_of(spans.iter().map(Span::start));
        reads.extend(self.sparse_folders(parts).into_iter().map(|folder| Read::Tree(folder + start)));
        // As a start, a copy that is missing does not fail the transaction.
        let copies = self.prefix.lasting_folder(LastingFolder::Copies);
        for column in self.copied_columns(parts) {
            reads.extend(spans.iter().map(|span| Read::Tree(format!("{copies}{}/{column}", span.start()))));
        }
        reads
    }

    /// The folders in which each span is read.
    pub fn folders(&self, parts: Parts) -> Vec<String> {
        let mut folders = Vec::new();
        if parts.record {
            folders.push(self.prefix.folder(&Column::Hosts));
        }
        if parts.manifest {
            folders.push(self.prefix.lasting_folder(LastingFolder::Manifests));
        }
        if parts.grains {
            folders.push(self.prefix.folder(&Column::Grains));
        }
        let published = self.functions.iter().filter(|function| parts.values && function.has_values);
        folders.extend(published.map(|function| self.prefix.folder(&Column::Data(function.name.clone()))));
        folders
    }

    /// The folders in which few hosts have a key, so that one read finds those of all the spans.
    pub fn sparse_folders(&self, parts: Parts) -> Vec<String> {
        let marked = self.functions.iter().filter(|function| parts.values && function.has_markers);
        let mut folders: Vec<_> =
            marked.map(|function| self.prefix.folder(&Column::Restricted(function.name.clone()))).collect();
        if parts.manifest && self.query.want.records {
            folders.push(self.prefix.folder(&Column::Unindexed));
            if parts.copies {
                folders.push(self.prefix.lasting_folder(LastingFolder::Down));
            }
        }
        folders
    }

    /// The marker of a restricted value holds nothing, so the manifest's word for it is enough.
    pub fn copied_columns(&self, parts: Parts) -> Vec<Column> {
        let mut columns = Vec::new();
        if parts.copies {
            if self.needs_grains() {
                columns.push(Column::Grains);
            }
            columns.extend(self.functions.iter().map(|function| Column::Data(function.name.clone())));
        }
        columns
    }
}
