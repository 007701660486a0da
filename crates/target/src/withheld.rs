//! A verdict on a host that keeps some of its grains out of Consul. Every reader of published grains uses this rule.
//!
//! A host names what it withholds by `a:b` paths, which skip the lists on their way.

use serde_json::Value;

use crate::{GrainTest, Grains, Lookup, Runaway, Target, Test};

/// Why it cannot be told whether a host matches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The verdict turns on the grain at this path.
    Withheld(String),
    Runaway(Runaway),
    /// It turns on a term that only the Salt master can answer.
    ForMaster,
}

impl From<Runaway> for Doubt {
    fn from(runaway: Runaway) -> Self {
        Self::Runaway(runaway)
    }
}

impl Target {
    /// Whether a host matches by its published `grains`, which lack the `withheld` paths.
    pub fn judge(&self, id: &str, grains: &Grains, withheld: &[String]) -> Result<bool, Doubt> {
        self.decide(&|term| self.terms[term].test.judge(id, grains, withheld))
    }

    /// The verdict for a host with no grains to go by. `None` if its id leaves it open.
    pub fn judge_by_id(&self, id: &str) -> Option<bool> {
        let verdict = self.decide(&|term| match &self.terms[term].test {
            Test::Id(test) => test.matches(id).map_err(drop),
            _ => Err(()),
        });
        verdict.ok()
    }
}

impl Test {
    /// [`Target::judge`], for one term.
    pub fn judge(&self, id: &str, grains: &Grains, withheld: &[String]) -> Result<bool, Doubt> {
        if matches!(self, Self::ForMaster) {
            return Err(Doubt::ForMaster);
        }
        match deciding_path(self, grains, withheld)? {
            Some(path) => Err(Doubt::Withheld(path.clone())),
            None => Ok(self.matches(id, grains)?),
        }
    }

    /// Whether the published grains show by themselves that nothing withheld bears on the term.
    pub fn is_fully_shown(&self, grains: &Grains) -> bool {
        match self {
            Self::Id(_) | Self::ForMaster => true,
            Self::Subnet(subnet) => grains.contains_key(subnet.grain()),
            Self::Grain(test) => first_leaf(grains, test.names()).is_some_and(is_whole),
        }
    }
}

/// Whether nothing can have been taken out of a published value. Only the keys of mappings and the pairs in lists
/// are, which may leave a list empty.
pub fn is_whole(value: &Value) -> bool {
    let is_scalar = |value: &Value| !value.is_array() && !value.is_object();
    match value {
        Value::Array(members) => !members.is_empty() && members.iter().all(is_scalar),
        other => is_scalar(other),
    }
}

/// The first of the `withheld` paths that takes away all or a part of the grain at `path`.
pub fn withheld_part<'a>(path: &str, withheld: &'a [String]) -> Option<&'a String> {
    withheld.iter().find(|own| is_within(path, own) || is_within(own, path))
}

/// The first of the `withheld` paths that could change the term's verdict on `grains`.
fn deciding_path<'a>(
    test: &Test,
    grains: &Grains,
    withheld: &'a [String],
) -> Result<Option<&'a String>, Runaway> {
    if withheld.is_empty() || test.is_fully_shown(grains) {
        return Ok(None);
    }
    for path in withheld {
        let could_decide = match test {
            Test::Id(_) | Test::ForMaster => false,
            Test::Subnet(subnet) => path == subnet.grain(),
            Test::Grain(test) => could_decide(test, grains, path)?,
        };
        if could_decide {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

fn could_decide(test: &GrainTest, grains: &Grains, withheld: &str) -> Result<bool, Runaway> {
    if test.grain().is_some_and(|grain| !is_within(withheld, grain)) {
        return Ok(false);
    }
    // One more key in a mapping undoes no match. In a list it can: members move, and are compared as text.
    let is_in_list = first_leaf(grains, withheld.split(':')).is_some_and(Value::is_array);
    if !is_in_list && test.matches(grains)? {
        return Ok(false);
    }
    let Some(lookups) = test.lookups() else { return Ok(true) };
    for Lookup { path, pattern } in lookups {
        let path = path.join(":");
        if is_within(&path, withheld) {
            return Ok(true);
        }
        let Some(below) = withheld.strip_prefix(&(path + ":")) else { continue };
        let key = below.split(':').next().unwrap_or(below);
        let may_match_a_member = pattern.prefix().is_empty() || pattern.prefix().starts_with(['{', '[']);
        if pattern.matches(&key.to_lowercase())? || (is_in_list && may_match_a_member) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

/// The first value along the steps that is not a mapping.
fn first_leaf<'g, 's>(grains: &'g Grains, steps: impl Iterator<Item = &'s str>) -> Option<&'g Value> {
    let mut mapping = grains;
    for step in steps.take_while(|step| *step != "*") {
        match mapping.get(step)? {
            Value::Object(inner) => mapping = inner,
            leaf => return Some(leaf),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Kind, Nodegroups};

    fn judge(target: &str, grains: Value, withheld: &str) -> Result<bool, Doubt> {
        let target = Target::parse_for_salt(Kind::Compound, target, &Nodegroups::default()).unwrap();
        target.judge("web1", grains.as_object().unwrap(), &[withheld.into()])
    }

    #[test]
    fn withheld_addresses_leave_a_subnet_open() {
        assert_eq!(judge("S@127.0.0.0/8", json!({}), "ipv4"), Err(Doubt::Withheld("ipv4".into())));
        assert_eq!(judge("S@127.0.0.0/8", json!({}), "ipv6"), Ok(false));
    }

    #[test]
    fn a_doubt_counts_only_where_it_could_tip_the_verdict() {
        let grains = json!({"role": "ldap", "name": "a".repeat(60)});
        for term in ["I@role:ldap", "G@site:x", r"P@name:(a*)*\1b"] {
            let judge = |target: String| judge(&target, grains.clone(), "site");
            assert_eq!(judge(format!("{term} or G@role:ldap")), Ok(true));
            assert_eq!(judge(format!("{term} and db*")), Ok(false));
            assert!(judge(format!("not {term} and web*")).is_err());
        }
        assert_eq!(judge("( G@site:x and db* ) or I@a:b", grains, "site"), Err(Doubt::ForMaster));
    }

    #[test]
    fn only_a_term_that_can_reach_a_withheld_grain_is_left_open() {
        // The `mine_get` macro runs these too.
        let cases: Value = serde_json::from_str(include_str!("../../../tests/cases/withheld.json")).unwrap();
        let withheld: Vec<String> = serde_json::from_value(cases["withheld"].clone()).unwrap();
        for (term, expected) in cases["left_open_by"].as_object().unwrap() {
            let target = Target::parse(Kind::Grain, term, &Nodegroups::default()).unwrap();
            let path =
                deciding_path(&target.terms()[0].test, cases["grains"].as_object().unwrap(), &withheld);
            assert_eq!(path.unwrap().map(String::as_str), expected.as_str(), "{term}");
        }
    }
}
