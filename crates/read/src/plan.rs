//! Which reads answer a target. No I/O.

use std::collections::BTreeSet;

use consul_mine_client::{MAX_TXN_OPS, Read};
use consul_mine_layout::escape::{initials, unescape};
use consul_mine_layout::index::Search;
use consul_mine_layout::{Column, Prefix};
use consul_mine_target::{Expr, Runaway, Target, Test};

use crate::batch::{HOSTS_PER_BATCH, Parts};
use crate::functions::Function;
use crate::scope::Scope;
use crate::span::Span;
use crate::{KeepGrains, Query, States};

pub struct Plan<'a> {
    pub prefix: &'a Prefix,
    pub query: &'a Query,
    pub target: &'a Target,
    /// One group of the wanted functions.
    pub functions: Vec<Function<'a>>,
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

impl<'a> Plan<'a> {
    pub fn new(prefix: &'a Prefix, query: &'a Query) -> Self {
        let target = &*query.target;
        let searches = target.terms().iter().enumerate().filter_map(|(position, term)| match &term.test {
            Test::Grain(test) => Some((position, Search::new(test)?)),
            _ => None,
        });
        // A row has one bit for each. The rest are left to the grains.
        let searches = searches.take(u64::BITS as usize).collect();
        Self { prefix, query, target, functions: Vec::new(), searches, scope: Scope::of(target, &|_| false) }
    }

    pub fn strategy(&self) -> Strategy {
        if !self.needs_grains() {
            return Strategy::Ids;
        }
        let unseen = self.unseen();
        if self.scope.names_few() || self.searches.is_empty() || (self.keeps_grains() && !unseen.is_empty()) {
            return Strategy::Grains;
        }
        let mut reads = self.index_reads("index", "unindexed", |_| true);
        reads.extend(self.reads(&unseen.spans(), self.live_parts()));
        if reads.len() > MAX_TXN_OPS { Strategy::Grains } else { Strategy::Index { reads, unseen } }
    }

    pub fn keeps_grains(&self) -> bool {
        self.query.want.grains != KeepGrains::None
    }

    /// Whether a host's grains bear on its verdict, or go into the answer.
    pub fn needs_grains(&self) -> bool {
        self.keeps_grains() || !self.target.terms().iter().all(|term| matches!(term.test, Test::Id(_)))
    }

    pub fn keeps_records(&self) -> bool {
        self.query.want.records || self.query.strict
    }

    /// The hosts that can match with no key in the index.
    fn unseen(&self) -> Scope {
        Scope::of(self.target, &|term| self.searches.iter().any(|(own, _)| *own == term))
    }

    /// What is wanted of a live host whose verdict is known.
    pub fn live_parts(&self) -> Parts {
        // With no function to ask for, a host's record is what shows it to be alive.
        let record = self.keeps_records() || (self.functions.is_empty() && !self.keeps_grains());
        let manifest = self.query.want.records && self.query.states != States::Up;
        Parts { record, manifest, values: true, ..Parts::default() }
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

    /// The reads of the hints, which are laid out as the index is. A hint cannot rule a host out, so the terms
    /// under `not` need none.
    pub fn hint_reads(&self) -> Vec<Read> {
        let mut terms = BTreeSet::new();
        add_terms_that_help(self.target.expr(), true, &mut terms);
        self.index_reads("hints", "unhinted", |term| terms.contains(&term))
    }

    /// `exceptions` is the folder of the hosts that `index` does not cover.
    fn index_reads(&self, index: &str, exceptions: &str, is_read: impl Fn(usize) -> bool) -> Vec<Read> {
        let (root, id_start) = (self.prefix.root(), self.scope.common_start());
        let searches = self.searches.iter().filter(|(term, _)| is_read(*term));
        let starts: BTreeSet<_> = searches.flat_map(|(_, search)| search.key_starts(id_start)).collect();
        let starts = starts.into_iter().map(|start| format!("{root}{index}/{start}"));
        starts.chain([format!("{root}{exceptions}/{id_start}")]).map(Read::Tree).collect()
    }

    /// The folders that hold what is wanted of a live host, whether any host has a key there or not.
    pub fn value_folders(&self) -> Vec<String> {
        let names = self.functions.iter().map(|function| function.name);
        let columns = names.flat_map(|name| [Column::Data(name.clone()), Column::Restricted(name.clone())]);
        let mut folders: Vec<_> = columns.map(|column| self.prefix.folder(&column)).collect();
        folders.extend(self.folders(Parts { values: false, ..self.live_parts() }));
        folders
    }

    /// The spans of the scope. The whole fleet is cut up by its ids' first characters, so that we can parse one
    /// reply while Consul builds the next.
    pub fn scope_spans(&self) -> Vec<Span> {
        if !self.scope.starts.contains("") || self.folders(self.live_parts()).len() > 1 {
            return self.scope.spans();
        }
        // Most ids start with a small letter, and the batches each get a third of those.
        let weight =
            |initial: char| if initial.is_ascii_lowercase() { HOSTS_PER_BATCH.div_ceil(9) } else { 0 };
        initials().map(|initial| Span::Prefix { start: initial.into(), hosts: weight(initial) }).collect()
    }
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
