//! Matches a host on its grains, parsing only those that the query looks at.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use consul_mine_target::{Grains, Runaway, Target, Term, Test, grain_at};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::Json;
use crate::KeepGrains;
use crate::withheld::{deciding_path, is_settled};

/// How many distinct sets of grains have their verdicts remembered.
const REMEMBERED: usize = 16;

/// Names and values, as the host wrote them.
type Picked<'a> = Vec<(Cow<'a, str>, &'a str)>;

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
        let picked = self.pick(json)?;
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

    fn pick<'j>(&self, json: &'j [u8]) -> serde_json::Result<Picked<'j>> {
        let mut parser =
            serde_json::Deserializer::from_str(std::str::from_utf8(json).map_err(serde::de::Error::custom)?);
        let picked = parser.deserialize_map(self)?;
        parser.end().map(|()| picked)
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

fn parse(picked: &Picked) -> serde_json::Result<Grains> {
    picked.iter().map(|(name, value)| Ok((name.to_string(), serde_json::from_str(value)?))).collect()
}

impl<'de> Visitor<'de> for &Judge<'_> {
    type Value = Picked<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping of grains")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Picked<'de>, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut picked = Vec::new();
        while let Some((Name(name), value)) = map.next_entry::<_, &RawValue>()? {
            if self.names.as_ref().is_none_or(|names| names.contains(&*name)) {
                picked.push((name, value.get()));
            }
        }
        Ok(picked)
    }
}
