//! Matches a host on its grains, parsing only those that the query looks at.

use std::collections::BTreeSet;

use consul_mine_target::{Doubt, Grains, Runaway, Term, Test, grain_at, is_whole, withheld_part};
use serde::de::Error as _;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json::Json;
use super::pick::{Picked, parse, pick};
use crate::plan::Plan;
use crate::query::KeepGrains;

/// How many distinct sets of grains have their verdicts remembered.
const REMEMBERED: usize = 16;

pub struct Judge<'a> {
    plan: &'a Plan<'a>,
    /// `None` for all of them.
    names: Option<BTreeSet<&'a str>>,
    /// The findings, by the text of the picked grains. A fleet has few kinds of processor or kernel, so this
    /// saves about a fifth of a query by `cpu_flags`.
    known: Vec<(String, Vec<Finding>)>,
}

/// What the published grains say of one term.
struct Finding {
    matches: Result<bool, Runaway>,
    /// No withheld grain could change that.
    is_final: bool,
}

#[derive(Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    /// The rest holds only if the host withholds none of these grains, which its record has yet to say.
    pub needs_record: bool,
    /// The grains that go into the answer, if any do.
    pub kept: Option<Json>,
    /// A withheld path that would have been among them.
    pub not_kept: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Matches,
    Differs,
    InDoubt(Doubt),
    Corrupt(String),
}

impl<'a> Judge<'a> {
    pub fn new(plan: &'a Plan<'a>) -> Self {
        let keep = &plan.query.want.grains;
        let mut names = plan.target.grain_names().filter(|_| *keep != KeepGrains::All);
        if let (Some(names), KeepGrains::Paths(paths)) = (&mut names, keep) {
            names.extend(paths.iter().flat_map(|path| [path.as_str(), top_level(path)]));
        }
        Self { plan, names, known: Vec::new() }
    }

    /// Whether any of these withheld paths lies in a grain that the query looks at.
    pub fn looks_at_any(&self, withheld: &[String]) -> bool {
        let is_within = |path: &str, name: &&str| top_level(path) == top_level(name);
        withheld.iter().any(|path| {
            self.names.as_ref().is_none_or(|names| names.iter().any(|name| is_within(path, name)))
        })
    }

    /// `withheld` is `None` if it is not known what the host withholds.
    pub fn judge(&mut self, id: &str, json: &[u8], withheld: Option<&[String]>) -> Judgement {
        self.try_judge(id, json, withheld).unwrap_or_else(|error| Judgement {
            verdict: Verdict::Corrupt(error.to_string()),
            needs_record: false,
            kept: None,
            not_kept: None,
        })
    }

    fn try_judge(
        &mut self,
        id: &str,
        json: &[u8],
        withheld: Option<&[String]>,
    ) -> serde_json::Result<Judgement> {
        let json = std::str::from_utf8(json).map_err(serde_json::Error::custom)?;
        let picked = pick(json, self.names.as_ref())?;
        let position = self.find(&picked)?;
        let findings = &self.known[position].1;
        let Plan { target, runaways, .. } = self.plan;
        let published = |term: usize| match &target.terms()[term].test {
            Test::Id(test) => Ok(runaways.limit(|| test.matches(id))?),
            Test::ForMaster => Err(Doubt::ForMaster),
            _ => Ok(findings[term].matches.clone()?),
        };
        // An open verdict with no doubt turns on what the host withholds.
        let certain = target
            .decide(&|term| if findings[term].is_final { published(term).map_err(Some) } else { Err(None) });
        let is_open = certain.is_err() && findings.iter().any(|finding| !finding.is_final);
        let matches = match (certain, withheld) {
            (Ok(matches), _) => Ok(matches),
            (_, Some(withheld)) if is_open && self.looks_at_any(withheld) && runaways.check().is_ok() => {
                target.judge(id, &parse(&picked)?, withheld)
            }
            _ => target.decide(&published),
        };
        let needs_record = is_open && withheld.is_none();
        let mut judgement = Judgement { verdict: Verdict::Differs, needs_record, kept: None, not_kept: None };
        if matches != Ok(false) {
            // Picking may have stopped short of a fault.
            serde_json::from_str::<&RawValue>(json)?;
            judgement.verdict = matches.map_or_else(Verdict::InDoubt, |_| Verdict::Matches);
            self.keep(&picked, withheld, &mut judgement)?;
        }
        Ok(judgement)
    }

    /// The position in `known` of the findings on these grains.
    fn find(&mut self, picked: &Picked) -> serde_json::Result<usize> {
        let text: String = picked.iter().map(|(name, value)| format!("{name:?}:{value},")).collect();
        if let Some(position) = self.known.iter().position(|(known, _)| *known == text) {
            return Ok(position);
        }
        let grains = parse(picked)?;
        // What is found for a term on ids is never used.
        let findings = self.plan.target.terms().iter().map(|Term { test, .. }| Finding {
            matches: self.plan.runaways.limit(|| test.matches("", &grains)),
            is_final: test.is_fully_shown(&grains),
        });
        let findings = findings.collect();
        self.known.truncate(REMEMBERED - 1);
        self.known.push((text, findings));
        Ok(self.known.len() - 1)
    }

    /// Adds the wanted grains to the judgement, sorted. A path that the host lacks is left out.
    fn keep(
        &self,
        picked: &Picked,
        withheld: Option<&[String]>,
        judgement: &mut Judgement,
    ) -> serde_json::Result<()> {
        let kept = match &self.plan.query.want.grains {
            KeepGrains::None => return Ok(()),
            KeepGrains::All => parse(picked)?,
            KeepGrains::Paths(paths) => {
                let (grains, mut kept) = (parse(picked)?, Grains::new());
                for path in paths {
                    let value = grains.get(path).or(grain_at(&grains, path));
                    // A word with commas was most likely a list of the other paths.
                    if !value.is_some_and(is_whole) && !path.contains(',') {
                        judgement.needs_record |= withheld.is_none();
                        let part = withheld_part(path, withheld.unwrap_or_default()).cloned();
                        judgement.not_kept = judgement.not_kept.take().or(part);
                    }
                    kept.extend(value.map(|value| (path.clone(), value.clone())));
                }
                kept
            }
        };
        let mut kept = Value::Object(kept);
        kept.sort_all_objects();
        judgement.kept = Some(Json::new(serde_json::to_vec(&kept)?)?);
        Ok(())
    }
}

fn top_level(path: &str) -> &str {
    path.split_once(':').map_or(path, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use consul_mine_layout::Prefix;
    use consul_mine_target::{Kind, Nodegroups, Target};

    use super::*;
    use crate::plan::IndexUse;
    use crate::query::{Query, Want};

    #[test]
    fn a_list_that_was_emptied_of_its_pairs_is_not_taken_for_whole() {
        let want = Want { grains: KeepGrains::Paths(vec!["options".into()]), ..Want::default() };
        let (prefix, query) = (Prefix::default(), Query::new(Target::only("a"), want));
        let plan = Plan::new(&prefix, &query, IndexUse::AllTerms);
        let (mut judge, json) = (Judge::new(&plan), br#"{"options":[]}"#);
        assert!(judge.judge("a", json, None).needs_record);
        let not_kept = judge.judge("a", json, Some(&["options:password".into()])).not_kept;
        assert_eq!(not_kept.as_deref(), Some("options:password"));
    }

    #[test]
    fn corrupt_grains_never_match_wherever_the_fault_is() {
        let target = Target::parse(Kind::Grain, "role:web", &Nodegroups::default()).unwrap();
        let (prefix, query) = (Prefix::default(), Query::new(target, Want::default()));
        let plan = Plan::new(&prefix, &query, IndexUse::AllTerms);
        let mut judge = Judge::new(&plan);
        let mut verdict = |json: &str| judge.judge("a", json.as_bytes(), None).verdict;
        assert_eq!(verdict(r#"{"a":1,"role":"web","z":[]}"#), Verdict::Matches);
        assert_eq!(verdict(r#"{"role":"db","z":[]}"#), Verdict::Differs);
        for json in [r#"{"a":,"role":"web"}"#, r#"{"role":"web","z":["#, r#"{"role":"web"}x"#, "[]"] {
            assert!(matches!(verdict(json), Verdict::Corrupt(_)), "{json}");
        }
    }
}
