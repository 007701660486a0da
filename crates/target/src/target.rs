//! A whole target, and its verdict on a host.

use std::collections::BTreeSet;
use std::str::FromStr;

use crate::limits::Budget;
use crate::{Error, Grains, IdTest, Nodegroups, Runaway, Term, Test, compound, nodegroup};

/// Salt's `tgt_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Glob,
    Pcre,
    List,
    Grain,
    GrainPcre,
    Ipcidr,
    Compound,
    Nodegroup,
    /// Only the Salt master can answer this and the rest.
    Pillar,
    Range,
    Resource,
}

impl Kind {
    /// The refusal of this kind, if only the master can answer it.
    pub(crate) fn needs_master(self) -> Option<String> {
        let what = match self {
            Self::Pillar => "pillar",
            Self::Range => "range",
            Self::Resource => "resource",
            _ => return None,
        };
        Some(format!("a {what} target needs the Salt master: Consul cannot answer it"))
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(match name {
            "glob" => Self::Glob,
            "pcre" => Self::Pcre,
            "list" => Self::List,
            "grain" => Self::Grain,
            "grain_pcre" => Self::GrainPcre,
            "ipcidr" => Self::Ipcidr,
            "compound" | "compound_pillar_exact" => Self::Compound,
            "nodegroup" => Self::Nodegroup,
            "pillar" | "pillar_pcre" | "pillar_exact" => Self::Pillar,
            "range" => Self::Range,
            _ => return Err("use glob, pcre, list, grain, grain_pcre, ipcidr, compound or nodegroup".into()),
        })
    }
}

#[derive(Debug)]
pub enum Expr {
    /// A position in [`Target::terms`].
    Term(usize),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
}

#[derive(Debug)]
pub struct Target {
    pub(crate) expr: Expr,
    pub(crate) terms: Vec<Term>,
}

impl Target {
    /// Refuses a target with a term that only the Salt master can answer.
    pub fn parse(kind: Kind, text: &str, nodegroups: &Nodegroups) -> Result<Self, Error> {
        let (target, refusal) = Self::parse_terms(kind, text, nodegroups)?;
        refusal.map_or(Ok(target), Err)
    }

    /// Keeps such a term as [`Test::ForMaster`], for a caller that can ask the master about the hosts it leaves open.
    pub fn parse_for_salt(kind: Kind, text: &str, nodegroups: &Nodegroups) -> Result<Self, Error> {
        Self::parse_terms(kind, text, nodegroups).map(|(target, _)| target)
    }

    /// The target, and the refusal of its first term for the master. A broken target is reported ahead of that,
    /// since the master would answer it with nothing.
    fn parse_terms(kind: Kind, text: &str, nodegroups: &Nodegroups) -> Result<(Self, Option<Error>), Error> {
        let whole = |problem| Error::new(problem, text, 0..text.len());
        match kind {
            // An empty list is a list of nobody. Any other empty target is a variable that was never set.
            _ if text.trim().is_empty() && kind != Kind::List => Err(whole("the target is empty".to_owned())),
            Kind::Compound => compound::parse(text, nodegroup::expand_compound(text, nodegroups)?),
            Kind::Nodegroup => compound::parse(text, nodegroup::expand_name(text, nodegroups)?),
            _ => {
                let test = Test::new(kind, text, ':', &mut Budget::new(1)).map_err(whole)?;
                let refusal = kind.needs_master().map(|problem| whole(problem).for_master());
                let term = Term { text: text.to_owned(), test };
                Ok((Self { expr: Expr::Term(0), terms: vec![term] }, refusal))
            }
        }
    }

    /// The target that matches this id alone, whatever characters it has.
    pub fn only(id: &str) -> Self {
        let test = Test::Id(IdTest { ids: [id.to_owned()].into(), ..IdTest::default() });
        Self { expr: Expr::Term(0), terms: vec![Term { text: id.to_owned(), test }] }
    }

    pub fn expr(&self) -> &Expr {
        &self.expr
    }

    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    /// The top-level grains that a verdict can depend on. `None` when that is any of them.
    pub fn grain_names(&self) -> Option<BTreeSet<&str>> {
        let names = self.terms.iter().filter_map(|term| match &term.test {
            Test::Id(_) | Test::ForMaster => None,
            Test::Grain(test) => Some(test.grain()),
            Test::Subnet(subnet) => Some(Some(subnet.grain())),
        });
        names.collect()
    }

    pub fn matches(&self, id: &str, grains: &Grains) -> Result<bool, Runaway> {
        self.decide(&|term| self.terms[term].test.matches(id, grains))
    }

    /// The verdict from partial knowledge. `known` gives a term's verdict, or why that is unknown. If the unknown
    /// terms could still tip the result, it is the reason of the first that could.
    pub fn decide<Unknown>(&self, known: &impl Fn(usize) -> Result<bool, Unknown>) -> Result<bool, Unknown> {
        self.expr.decide(known)
    }
}

impl Expr {
    fn decide<Unknown>(&self, known: &impl Fn(usize) -> Result<bool, Unknown>) -> Result<bool, Unknown> {
        let (parts, decisive) = match self {
            Self::Term(term) => return known(*term),
            Self::Not(inner) => return inner.decide(known).map(|verdict| !verdict),
            Self::And(parts) => (parts, false),
            Self::Or(parts) => (parts, true),
        };
        let mut verdict = Ok(!decisive);
        for part in parts {
            match part.decide(known) {
                Ok(found) if found == decisive => return Ok(decisive),
                Ok(_) => {}
                unknown => verdict = verdict.and(unknown),
            }
        }
        verdict
    }
}
