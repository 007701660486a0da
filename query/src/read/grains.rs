//! Parses only the grains that a query looks at. The rest, most of the bytes, are skipped.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use consul_mine_target::{Grains, Target, grain_at};
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::KeepGrains;

pub struct Picker<'a> {
    /// `None` for all of them.
    names: Option<BTreeSet<&'a str>>,
    keep: &'a KeepGrains,
}

impl<'a> Picker<'a> {
    pub fn new(target: &'a Target, keep: &'a KeepGrains) -> Self {
        let mut names = target.grain_names().filter(|_| *keep != KeepGrains::All);
        if let (Some(names), KeepGrains::Paths(paths)) = (&mut names, keep) {
            names.extend(
                paths.iter().flat_map(|path| [Some(path.as_str()), path.split(':').next()]).flatten(),
            );
        }
        Self { names, keep }
    }

    pub fn parse(&self, json: &[u8]) -> serde_json::Result<Grains> {
        let text = std::str::from_utf8(json).map_err(serde::de::Error::custom)?;
        let mut parser = serde_json::Deserializer::from_str(text);
        let grains = parser.deserialize_map(self)?;
        parser.end().map(|()| grains)
    }

    /// The grains that go into the answer, as JSON. A path that the host lacks is left out.
    pub fn kept(&self, grains: Grains) -> Option<Vec<u8>> {
        let kept = match self.keep {
            KeepGrains::None => return None,
            KeepGrains::All => grains,
            KeepGrains::Paths(paths) => {
                let find = |path: &String| {
                    Some((path.clone(), grains.get(path).or(grain_at(&grains, path))?.clone()))
                };
                paths.iter().filter_map(find).collect()
            }
        };
        serde_json::to_vec(&kept).ok()
    }
}

impl<'de> Visitor<'de> for &Picker<'_> {
    type Value = Grains;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping of grains")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Grains, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut grains = Grains::new();
        while let Some(Name(name)) = map.next_key()? {
            if self.names.as_ref().is_none_or(|names| names.contains(&*name)) {
                grains.insert(name.into_owned(), map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(grains)
    }
}
