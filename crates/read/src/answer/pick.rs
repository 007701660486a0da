//! Picks some of a host's grains out of their JSON, without parsing the others.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use consul_mine_target::Grains;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Names and values, as the host wrote them.
pub type Picked<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// Picks the grains with these names, or all for `None`. It stops at the last of them, so what follows may be
/// corrupt.
pub fn pick<'j>(json: &'j str, names: Option<&BTreeSet<&str>>) -> serde_json::Result<Picked<'j>> {
    let mut picker = Picker { names, picked: Vec::new() };
    let mut parser = serde_json::Deserializer::from_str(json);
    let outcome = parser.deserialize_map(&mut picker).and_then(|()| parser.end());
    // The parser objects to a mapping that was not read to its end.
    if !picker.has_all() {
        outcome?;
    }
    Ok(picker.picked)
}

pub fn parse(picked: &Picked) -> serde_json::Result<Grains> {
    picked.iter().map(|(name, value)| Ok((name.to_string(), serde_json::from_str(value)?))).collect()
}

struct Picker<'a, 'j> {
    names: Option<&'a BTreeSet<&'a str>>,
    picked: Picked<'j>,
}

impl Picker<'_, '_> {
    fn has_all(&self) -> bool {
        self.names.is_some_and(|names| !names.is_empty() && names.len() == self.picked.len())
    }
}

impl<'j> Visitor<'j> for &mut Picker<'_, 'j> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a mapping of grains")
    }

    fn visit_map<A: MapAccess<'j>>(self, mut map: A) -> Result<(), A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while !self.has_all()
            && let Some((Name(name), value)) = map.next_entry::<_, &RawValue>()?
        {
            if self.names.is_none_or(|names| names.contains(&*name)) {
                self.picked.push((name, value.get()));
            }
        }
        Ok(())
    }
}
