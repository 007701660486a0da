//! Which ids a target can match at all. Ids are in their escaped form here.

use std::collections::BTreeSet;

use consul_mine_layout::escape::{escape, escape_start};
use consul_mine_target::{Expr, Target, Test};

use super::span::{Span, common_prefix_of, cover};

/// Up to this many named hosts, all their keys cost less to read than a listing or a term of the index might.
const FEW: usize = 30;

/// Some ids, and all ids with some prefixes. No member takes in another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub ids: BTreeSet<String>,
    pub prefixes: BTreeSet<String>,
}

impl Scope {
    /// The hosts that can match, given that the terms for which `is_false` says so do not.
    pub fn of(target: &Target, is_false: &impl Fn(usize) -> bool) -> Self {
        Self::where_expr_is(true, target.expr(), target, is_false)
    }

    fn where_expr_is(verdict: bool, expr: &Expr, target: &Target, is_false: &impl Fn(usize) -> bool) -> Self {
        let parts = |parts: &[Expr]| {
            parts.iter().map(|part| Self::where_expr_is(verdict, part, target, is_false)).collect::<Vec<_>>()
        };
        match (expr, verdict) {
            (Expr::Term(term), true) if is_false(*term) => Self::default(),
            (Expr::Term(term), _) => match &target.terms()[*term].test {
                Test::Id(test) if verdict => Self::new(
                    test.ids.iter().map(|id| escape(id)),
                    test.patterns.iter().map(|pattern| escape_start(pattern.prefix())),
                ),
                _ => Self::all(),
            },
            (Expr::Not(inner), _) => Self::where_expr_is(!verdict, inner, target, is_false),
            (Expr::And(all), true) | (Expr::Or(all), false) => {
                parts(all).into_iter().reduce(Self::intersect).unwrap_or_default()
            }
            (Expr::Or(any), true) | (Expr::And(any), false) => {
                let (ids, prefixes): (Vec<_>, Vec<_>) =
                    parts(any).into_iter().map(|part| (part.ids, part.prefixes)).unzip();
                Self::new(ids.into_iter().flatten(), prefixes.into_iter().flatten())
            }
        }
    }

    fn all() -> Self {
        Self::new([], [String::new()])
    }

    fn new(ids: impl IntoIterator<Item = String>, prefixes: impl IntoIterator<Item = String>) -> Self {
        let mut scope = Self::default();
        for prefix in prefixes.into_iter().collect::<BTreeSet<_>>() {
            if !scope.has_prefix_of(&prefix) {
                scope.prefixes.insert(prefix);
            }
        }
        scope.ids = ids.into_iter().filter(|id| !scope.has_prefix_of(id)).collect();
        scope
    }

    pub fn intersect(self, other: Self) -> Self {
        let both = [(&self, &other), (&other, &self)];
        let ids = both.iter().flat_map(|(one, other)| one.ids.iter().filter(|id| other.contains(id)));
        let prefixes = both
            .iter()
            .flat_map(|(one, other)| one.prefixes.iter().filter(|prefix| other.has_prefix_of(prefix)));
        Self::new(ids.cloned(), prefixes.cloned())
    }

    fn has_prefix_of(&self, text: &str) -> bool {
        use std::ops::Bound::{Included, Unbounded};
        let nearest = self.prefixes.range::<str, _>((Unbounded, Included(text))).next_back();
        nearest.is_some_and(|prefix| text.starts_with(prefix))
    }

    pub fn contains(&self, id: &str) -> bool {
        self.ids.contains(id) || self.has_prefix_of(id)
    }

    pub fn is_all(&self) -> bool {
        self.prefixes.contains("")
    }

    pub fn is_empty(&self) -> bool {
        self.ids.is_empty() && self.prefixes.is_empty()
    }

    pub fn names_few(&self) -> bool {
        self.prefixes.is_empty() && self.ids.len() <= FEW
    }

    /// What every id in the scope starts with.
    pub fn common_prefix(&self) -> &str {
        common_prefix_of(self.ids.iter().chain(&self.prefixes).map(String::as_str))
    }

    pub fn spans(&self) -> Vec<Span> {
        let mut spans = cover(&self.ids.iter().map(String::as_str).collect::<Vec<_>>());
        spans.extend(self.prefixes.iter().map(|prefix| Span::Prefix { text: prefix.clone(), hosts: 0 }));
        spans
    }
}
