//! Which reads answer a target. No I/O.

pub mod batch;
pub mod functions;
mod runaways;
pub mod scope;
pub mod span;

use std::collections::BTreeSet;
use std::rc::Rc;

use consul_mine_client::{MAX_TXN_OPS, Read};
use consul_mine_layout::escape::unescape;
use consul_mine_layout::index::Search;
use consul_mine_layout::{Column, Folder, LastingFolder, Prefix};
use consul_mine_target::{Doubt, Expr, GrainTest, Target, Test};
use functions::Function;
use runaways::Runaways;
use scope::Scope;
use span::{Span, common_prefix_of};

use crate::query::{KeepGrains, Query, States};

/// A transaction keeps one operation for the markers of a refill.
const MAX_READS: usize = MAX_TXN_OPS - 1;

#[derive(Clone)]
pub struct Plan<'a> {
    pub prefix: &'a Prefix,
    pub query: &'a Query,
    pub target: &'a Target,
    /// One group of the wanted functions.
    pub functions: Vec<Function<'a>>,
    /// The terms that the index decides, by their position in the target.
    pub searches: Rc<[(usize, Search<'a>)]>,
    /// The hosts that can match.
    pub scope: Scope,
    pub runaways: Rc<Runaways>,
    pub index_use: IndexUse,
}

pub enum Strategy {
    /// Ids decide.
    Ids,
    /// One snapshot of the index. A host in `keyless` can match with no key in it, as under `not`, so its
    /// values are part of that snapshot. The other hosts' values are read once it is known who they are.
    Index { reads: Vec<Read>, keyless: Scope },
    /// Each host's grains are read with its values.
    Grains,
}

/// The grain terms that the index may decide.
#[derive(Clone, Copy, PartialEq)]
pub enum IndexUse {
    AllTerms,
    /// A wildcard reads folders whose names are not known, so it cannot be asked whether the token may read them.
    NoWildcards,
}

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

impl<'a> Plan<'a> {
    pub fn new(prefix: &'a Prefix, query: &'a Query, index_use: IndexUse) -> Self {
        let target = &*query.target;
        let searches = target.terms().iter().enumerate().filter_map(|(position, term)| match &term.test {
            Test::Grain(test) if index_use == IndexUse::AllTerms || !has_wildcard(test) => {
                // Only its copied grains can tell whether a host that is down matches a term with no hints.
                let search =
                    Search::new(test).filter(|search| query.states == States::Up || search.is_hinted());
                Some((position, search?))
            }
            _ => None,
        });
        // A row has one bit for each. The rest are left to the grains.
        let searches = searches.take(u64::BITS as usize).collect();
        let scope = Scope::of(target, &|_| false);
        Self {
            prefix,
            query,
            target,
            functions: Vec::new(),
            searches,
            scope,
            runaways: Rc::default(),
            index_use,
        }
    }

    /// The plan of another query that is a part of the same read.
    pub fn with_query(&self, query: &'a Query) -> Self {
        Self { runaways: self.runaways.clone(), ..Self::new(self.prefix, query, self.index_use) }
    }

    pub fn strategy(&self) -> Strategy {
        if !self.needs_grains() {
            return Strategy::Ids;
        }
        let keyless = self.keyless();
        if self.scope.names_few() || self.searches.is_empty() || (self.keeps_grains() && !keyless.is_empty())
        {
            return Strategy::Grains;
        }
        let folders = [self.prefix.live_folder(Folder::Index), self.prefix.folder(&Column::Unindexed)];
        let mut reads = self.index_reads(folders, |_| true);
        reads.extend(self.reads(&keyless.spans(), self.live_parts()));
        if reads.len() > MAX_READS { Strategy::Grains } else { Strategy::Index { reads, keyless } }
    }

    pub fn reads_copies(&self) -> bool {
        self.query.states != States::Up
    }

    pub fn keeps_grains(&self) -> bool {
        self.query.want.grains != KeepGrains::None
    }

    /// Whether a host's grains bear on its verdict, or go into the answer.
    pub fn needs_grains(&self) -> bool {
        let is_on_grains = |test: &Test| matches!(test, Test::Grain(_) | Test::Subnet(_));
        self.keeps_grains() || self.target.terms().iter().any(|term| is_on_grains(&term.test))
    }

    pub fn keeps_records(&self) -> bool {
        self.query.want.records || self.query.strict
    }

    /// The hosts that can match with no key in the index.
    fn keyless(&self) -> Scope {
        Scope::of(self.target, &|term| self.searches.iter().any(|(own, _)| *own == term))
            .intersect(self.scope.clone())
    }

    /// What is wanted of a live host whose verdict is known.
    pub fn live_parts(&self) -> Parts {
        // With no function to ask for, a host's record is what shows it to be alive.
        let lists_hosts = self.query.want.functions.is_empty() && !self.keeps_grains();
        let record = self.keeps_records() || self.query.want.every_host || lists_hosts;
        let manifest = self.query.want.records && self.reads_copies();
        Parts { record, manifest, values: true, ..Parts::default() }
    }

    /// Whether these parts are several keys that have to be of one moment. A single key always is.
    pub fn joins_keys(&self, parts: Parts) -> bool {
        let grains = parts.grains || (parts.copies && self.needs_grains());
        let values = if parts.values || parts.copies { self.query.want.functions.len() } else { 0 };
        usize::from(grains) + values > 1
    }

    /// Whether a host can match, for all that its escaped id says.
    pub fn admits(&self, id: &str) -> bool {
        self.verdict(id, |_| None) != Ok(false)
    }

    /// The verdict from an escaped id, and from what the index says of each search. An open verdict that has no
    /// doubt is one for the host's grains to give.
    pub fn verdict(&self, id: &str, index: impl Fn(usize) -> Option<bool>) -> Result<bool, Option<Doubt>> {
        let Some(id) = unescape(id) else { return Ok(false) };
        self.target.decide(&|term| match &self.target.terms()[term].test {
            Test::Id(test) => self.runaways.limit(|| test.matches(&id)).map_err(|own| Some(own.into())),
            Test::ForMaster => Err(Some(Doubt::ForMaster)),
            _ => self.searches.iter().position(|(own, _)| *own == term).and_then(&index).ok_or(None),
        })
    }

    /// The reads of the hints, which are laid out as the index is. A hint cannot rule a host out, so the terms
    /// under `not` need none.
    pub fn hint_reads(&self) -> Vec<Read> {
        let mut terms = BTreeSet::new();
        add_terms_that_help(self.target.expr(), true, &mut terms);
        let folders = [LastingFolder::Hints, LastingFolder::Unhinted];
        self.index_reads(folders.map(|own| self.prefix.lasting_folder(own)), |term| terms.contains(&term))
    }

    /// `uncovered` is the folder of the hosts that `index` does not cover.
    fn index_reads(&self, [index, uncovered]: [String; 2], is_read: impl Fn(usize) -> bool) -> Vec<Read> {
        let id_prefix = self.scope.common_prefix();
        let searches = self.searches.iter().filter(|(term, _)| is_read(*term));
        let facts: BTreeSet<_> = searches.flat_map(|(_, search)| search.key_starts(id_prefix)).collect();
        let facts = facts.into_iter().map(|fact| format!("{index}{fact}"));
        facts.chain([uncovered + id_prefix]).map(Read::Tree).collect()
    }

    /// The reads of one transaction: the record and the manifest, then the live keys, then the copies.
    pub fn reads(&self, spans: &[Span], parts: Parts) -> Vec<Read> {
        let mut reads = Vec::new();
        if spans.is_empty() {
            return reads;
        }
        for folder in self.folders(parts) {
            reads.extend(spans.iter().map(|span| match span {
                Span::Host(id) => Read::Key([&folder, id.as_str()].concat()),
                Span::Prefix { text, .. } => Read::Tree([&folder, text.as_str()].concat()),
            }));
        }
        let id_prefix = common_prefix_of(spans.iter().map(Span::text));
        reads.extend(self.sparse_folders(parts).into_iter().map(|folder| Read::Tree(folder + id_prefix)));
        // Read as a prefix, a copy that is missing does not fail the transaction.
        let copies = self.prefix.lasting_folder(LastingFolder::Copies);
        for column in self.copied_columns(parts) {
            reads.extend(spans.iter().map(|span| Read::Tree(format!("{copies}{}/{column}", span.text()))));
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
        let has_details = parts.manifest && self.query.want.records;
        // With no record in the snapshot, this is what shows a host in the middle of a change.
        if has_details || (self.joins_keys(parts) && !parts.record) {
            folders.push(self.prefix.folder(&Column::Unindexed));
        }
        if has_details && parts.copies {
            folders.push(self.prefix.lasting_folder(LastingFolder::Down));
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

    /// The folders that hold what is wanted of a live host, whether any host has a key there or not.
    pub fn value_folders(&self) -> Vec<String> {
        let names = self.functions.iter().map(|function| function.name);
        let columns = names.flat_map(|name| [Column::Data(name.clone()), Column::Restricted(name.clone())]);
        let mut folders: Vec<_> = columns.map(|column| self.prefix.folder(&column)).collect();
        folders.extend(self.folders(Parts { values: false, ..self.live_parts() }));
        folders
    }
}

/// Whether [`IndexUse`] makes a difference to this target.
pub fn has_indexed_wildcard(target: &Target) -> bool {
    let is_one =
        |test: &Test| matches!(test, Test::Grain(test) if has_wildcard(test) && Search::new(test).is_some());
    target.terms().iter().any(|term| is_one(&term.test))
}

fn has_wildcard(test: &GrainTest) -> bool {
    test.lookups().is_none_or(|lookups| lookups.iter().any(|lookup| !lookup.pattern.is_literal()))
}

/// Adds the terms whose match brings `expr` nearer to `verdict`.
fn add_terms_that_help(expr: &Expr, verdict: bool, terms: &mut BTreeSet<usize>) {
    match expr {
        Expr::Term(term) if verdict => {
            terms.insert(*term);
        }
        Expr::Term(_) => {}
        Expr::Not(inner) => add_terms_that_help(inner, !verdict, terms),
        Expr::And(parts) | Expr::Or(parts) => {
            parts.iter().for_each(|part| add_terms_that_help(part, verdict, terms))
        }
    }
}
