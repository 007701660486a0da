//! A whole target, and its verdict on a host.

use std::collections::BTreeSet;
use std::str::FromStr;

use crate::{Error, Grains, IdTest, Nodegroups, Runaway, Term, Test, compound, limits, nodegroup};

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
    /// This and the rest are known only so that they can be refused by name.
    Pillar,
    Range,
    Resource,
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
    pub fn parse(kind: Kind, text: &str, nodegroups: &Nodegroups) -> Result<Self, Error> {
        let whole = |problem| Error::new(problem, text, 0..text.len());
        match kind {
            // An empty list is a list of nobody. Any other empty target is a variable that was never set.
            _ if text.trim().is_empty() && kind != Kind::List => Err(whole("the target is empty".to_owned())),
            Kind::Compound => compound::parse(text, nodegroup::expand_compound(text, nodegroups)?),
            Kind::Nodegroup => compound::parse(text, nodegroup::expand_name(text, nodegroups)?),
            _ => {
                let test = Test::new(kind, text, ':', limits::regex_bytes(1))
                    .map_err(|problem| whole(problem).of_kind(kind))?;
                let term = Term { text: text.to_owned(), test };
                Ok(Self { expr: Expr::Term(0), terms: vec![term] })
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
            Test::Id(_) => None,
            Test::Grain(test) => Some(test.grain()),
            Test::Subnet(subnet) => Some(Some(subnet.grain())),
        });
        names.collect()
    }

    pub fn matches(&self, id: &str, grains: &Grains) -> Result<bool, Runaway> {
        Ok(self.decide(&|term| self.terms[term].test.matches(id, grains).map(Some))? == Some(true))
    }

    /// The verdict from partial knowledge. `known` gives a term's verdict, or `None` if that is unknown.
    /// The result is `None` when the unknown terms could still tip it.
    pub fn decide(
        &self,
        known: &impl Fn(usize) -> Result<Option<bool>, Runaway>,
    ) -> Result<Option<bool>, Runaway> {
        self.expr.decide(known)
    }
}

impl Expr {
    fn decide(
        &self,
        known: &impl Fn(usize) -> Result<Option<bool>, Runaway>,
    ) -> Result<Option<bool>, Runaway> {
        let (parts, decisive) = match self {
            Self::Term(term) => return known(*term),
            Self::Not(inner) => return Ok(inner.decide(known)?.map(|verdict| !verdict)),
            Self::And(parts) => (parts, false),
            Self::Or(parts) => (parts, true),
        };
        let mut verdict = Some(!decisive);
        for part in parts {
            match part.decide(known)? {
                Some(found) if found == decisive => return Ok(Some(decisive)),
                Some(_) => {}
                None => verdict = None,
            }
        }
        Ok(verdict)
    }
}
