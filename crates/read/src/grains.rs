//! Matches a host on its grains, parsing only those that the query looks at.

use std::collections::BTreeSet;

use consul_mine_target::{Runaway, Target, Term, Test, grain_at};
use serde::de::Error as _;
use serde_json::value::RawValue;

use crate::pick::{Picked, parse, pick};
use crate::withheld::{deciding_path, is_settled};
use crate::{Json, KeepGrains};

/// How many distinct sets of grains have their verdicts remembered.
const REMEMBERED: usize = 16;

pub struct Judge<'a> {
    target: &'a Target,
    /// `None` for all of them.
    names: Option<BTreeSet<&'a str>>,
    keep: &'a KeepGrains,
    /// The findings, by the text of the picked grains. A fleet has few kinds of processor or kernel, so this
    /// saves about a fifth of a query by `cpu_flags`.
    known: Vec<(String, Vec<Finding>)>,
}

/// What the published grains say of one term.
#[derive(Clone, Copy)]
struct Finding {
    matches: bool,
    /// No withheld grain could change that.
    is_settled: bool,
}

#[derive(Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    /// The verdict holds only if the host withholds no grain, which its record has yet to say.
    pub needs_record: bool,
    /// The grains that go into the answer, if any do.
    pub kept: Option<Json>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Matches,
    Differs,
    /// It turns on the withheld grain at this path.
    Withheld(String),
    Corrupt(String),
}

#[derive(thiserror::Error, Debug)]
#[error(transparent)]
enum Problem {
    Corrupt(#[from] serde_json::Error),
    Runaway(#[from] Runaway),
}

impl<'a> Judge<'a> {
    pub fn new(target: &'a Target, keep: &'a KeepGrains) -> Self {
        let mut names = target.grain_names().filter(|_| *keep != KeepGrains::All);
        if let (Some(names), KeepGrains::Paths(paths)) = (&mut names, keep) {
            names.extend(
                paths.iter().flat_map(|path| [Some(path.as_str()), path.split(':').next()]).flatten(),
            );
        }
        Self { target, names, keep, known: Vec::new() }
    }

    /// `withheld` is `None` if it is not known what the host withholds.
    pub fn judge(
        &mut self,
        id: &str,
        json: &[u8],
        withheld: Option<&[String]>,
    ) -> Result<Judgement, Runaway> {
        match self.try_judge(id, json, withheld) {
            Ok(judgement) => Ok(judgement),
            Err(Problem::Runaway(runaway)) => Err(runaway),
            Err(Problem::Corrupt(error)) => Ok(Judgement {
                verdict: Verdict::Corrupt(error.to_string()),
                needs_record: false,
                kept: None,
            }),
        }
    }

    fn try_judge(
        &mut self,
        id: &str,
        json: &[u8],
        withheld: Option<&[String]>,
    ) -> Result<Judgement, Problem> {
        let json = std::str::from_utf8(json).map_err(serde_json::Error::custom)?;
        let picked = pick(json, self.names.as_ref())?;
        let position = self.find(&picked)?;
        let findings = &self.known[position].1;
        let mut matches =
            self.decide(id, |term| findings[term].is_settled.then_some(findings[term].matches))?;
        let needs_record = matches.is_none() && withheld.is_none();
        let mut deciding = Vec::new();
        if matches.is_none() {
            if let Some(withheld @ [_, ..]) = withheld {
                let grains = parse(&picked)?;
                let paths =
                    self.target.terms().iter().map(|term| deciding_path(&term.test, &grains, withheld));
                deciding = paths.collect::<Result<_, _>>()?;
            }
            let is_open = |term| deciding.get(term).is_some_and(Option::is_some);
            matches = self.decide(id, |term| (!is_open(term)).then_some(findings[term].matches))?;
        }
        if matches != Some(false) {
            // Picking may have stopped short of a fault.
            serde_json::from_str::<&RawValue>(json)?;
        }
        let (verdict, kept) = match matches {
            Some(true) => (Verdict::Matches, self.kept(&picked)?),
            Some(false) => (Verdict::Differs, None),
            None => {
                (Verdict::Withheld(deciding.into_iter().flatten().next().cloned().unwrap_or_default()), None)
            }
        };
        Ok(Judgement { verdict, needs_record, kept })
    }

    /// The position in `known` of the findings on these grains.
    fn find(&mut self, picked: &Picked) -> Result<usize, Problem> {
        let text: String = picked.iter().map(|(name, value)| format!("{name:?}:{value},")).collect();
        if let Some(position) = self.known.iter().position(|(known, _)| *known == text) {
            return Ok(position);
        }
        let grains = parse(picked)?;
        // What is found for a term on ids is never used.
        let findings = self.target.terms().iter().map(|Term { test, .. }| {
            Ok(Finding { matches: test.matches("", &grains)?, is_settled: is_settled(test, &grains) })
        });
        let findings = findings.collect::<Result<_, Runaway>>()?;
        self.known.truncate(REMEMBERED - 1);
        self.known.push((text, findings));
        Ok(self.known.len() - 1)
    }

    fn decide(&self, id: &str, by_grains: impl Fn(usize) -> Option<bool>) -> Result<Option<bool>, Runaway> {
        self.target.decide(&|term| match &self.target.terms()[term].test {
            Test::Id(test) => test.matches(id).map(Some),
            _ => Ok(by_grains(term)),
        })
    }

    /// A path that the host lacks is left out.
    fn kept(&self, picked: &Picked) -> serde_json::Result<Option<Json>> {
        let kept = match self.keep {
            KeepGrains::None => return Ok(None),
            KeepGrains::All => parse(picked)?,
            KeepGrains::Paths(paths) => {
                let grains = parse(picked)?;
                let find = |path: &String| {
                    Some((path.clone(), grains.get(path).or(grain_at(&grains, path))?.clone()))
                };
                paths.iter().filter_map(find).collect()
            }
        };
        Json::new(serde_json::to_vec(&kept)?).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use consul_mine_target::{Kind, Nodegroups};

    use super::*;

    #[test]
    fn corrupt_grains_never_match_wherever_the_fault_is() {
        let target = Target::parse(Kind::Grain, "role:web", &Nodegroups::default()).unwrap();
        let mut judge = Judge::new(&target, &KeepGrains::None);
        let mut verdict = |json: &str| judge.judge("a", json.as_bytes(), None).unwrap().verdict;
        assert_eq!(verdict(r#"{"a":1,"role":"web","z":[]}"#), Verdict::Matches);
        assert_eq!(verdict(r#"{"role":"db","z":[]}"#), Verdict::Differs);
        for json in [r#"{"a":,"role":"web"}"#, r#"{"role":"web","z":["#, r#"{"role":"web"}x"#, "[]"] {
            assert!(matches!(verdict(json), Verdict::Corrupt(_)), "{json}");
        }
    }
}
