//! Matches a host on its grains, parsing only those that the query looks at.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use consul_mine_target::{Grains, Runaway, Target, Test, grain_at};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::KeepGrains;
use crate::host::Json;

/// How many distinct sets of grains have their verdicts remembered.
const REMEMBERED: usize = 16;

/// Names and values, as the host wrote them.
type Picked<'a> = Vec<(Cow<'a, str>, &'a str)>;

pub struct Judge<'a> {
    target: &'a Target,
    /// `None` for all of them.
    names: Option<BTreeSet<&'a str>>,
    keep: &'a KeepGrains,
    /// Each term's verdict, by the text of the picked grains. A fleet has few kinds of processor or kernel, so
    /// this saves about a fifth of a query by `cpu_flags`.
    known: Vec<(String, Vec<bool>)>,
}

pub enum Verdict {
    /// With the grains that go into the answer, if any do.
    Matches(Option<Json>),
    Differs,
    Corrupt(serde_json::Error),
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

    pub fn judge(&mut self, id: &str, json: &[u8]) -> Result<Verdict, Runaway> {
        let picked = match self.pick(json) {
            Ok(picked) => picked,
            Err(error) => return Ok(Verdict::Corrupt(error)),
        };
        let text: String = picked.iter().map(|(name, value)| format!("{name:?}:{value},")).collect();
        let terms = self.target.terms();
        let position = match self.known.iter().position(|(known, _)| *known == text) {
            Some(position) => position,
            None => {
                let grains = match parse(&picked) {
                    Ok(grains) => grains,
                    Err(error) => return Ok(Verdict::Corrupt(error)),
                };
                let verdicts =
                    terms.iter().map(|term| term.test.matches(id, &grains)).collect::<Result<_, _>>()?;
                self.known.truncate(REMEMBERED - 1);
                self.known.push((text, verdicts));
                self.known.len() - 1
            }
        };
        let matches = self.target.decide(&|term| match &terms[term].test {
            Test::Id(test) => test.matches(id).map(Some),
            _ => Ok(Some(self.known[position].1[term])),
        })?;
        Ok(if matches == Some(true) {
            self.kept(&picked).map_or_else(Verdict::Corrupt, Verdict::Matches)
        } else {
            Verdict::Differs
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
