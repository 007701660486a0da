//! Whether a grain that a host keeps out of Consul could decide a term. No I/O.
//!
//! A host names what it withheld by `a:b` paths, which skip the lists on their way.

use consul_mine_target::{GrainTest, Grains, Lookup, Runaway, Test};
use serde_json::Value;

/// Whether the published grains show by themselves that nothing withheld bears on the term. That is so when its
/// path ends at a scalar or a list of scalars, since only mappings and pairs are taken out.
pub fn is_settled(test: &Test, grains: &Grains) -> bool {
    let is_scalar = |value: &Value| !value.is_array() && !value.is_object();
    let leaf = match test {
        Test::Id(_) => return true,
        Test::Subnet(subnet) => return grains.contains_key(subnet.grain()),
        Test::Grain(test) => first_leaf(grains, test.names()),
    };
    match leaf {
        Some(Value::Array(members)) => !members.is_empty() && members.iter().all(is_scalar),
        Some(_) => true,
        None => false,
    }
}

/// The first of the `withheld` paths that could change the term's verdict on `grains`.
pub fn deciding_path<'a>(
    test: &Test,
    grains: &Grains,
    withheld: &'a [String],
) -> Result<Option<&'a String>, Runaway> {
    if is_settled(test, grains) {
        return Ok(None);
    }
    for path in withheld {
        let could_decide = match test {
            Test::Id(_) => false,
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
    use consul_mine_target::{Kind, Nodegroups, Target};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_term_that_can_reach_a_withheld_grain_is_left_open() {
        let grains = json!({"role": "web", "db": {"name": "a"}, "users": [{"name": "ann"}], "boot": []});
        let withheld = ["password_auth", "db:token", "users:password", "boot:secret"].map(String::from);
        for (term, expected) in [
            ("password_auth:disabled", Some("password_auth")),
            ("db:token:x", Some("db:token")),
            ("db:tok*", Some("db:token")),
            ("db:*:x", Some("db:token")),
            ("*:disabled", Some("password_auth")),
            ("users:password:x", Some("users:password")),
            ("users:*ann*", Some("users:password")),
            ("boot:0:secret", Some("boot:secret")),
            ("role:db", None),
            ("password:x", None),
            ("db:name:b", None),
            ("db:port:1", None),
            ("db:*", None),
            ("users:name:bob", None),
        ] {
            let target = Target::parse(Kind::Grain, term, &Nodegroups::default()).unwrap();
            let path = deciding_path(&target.terms()[0].test, grains.as_object().unwrap(), &withheld);
            assert_eq!(path.unwrap().map(String::as_str), expected, "{term}");
        }
    }
}
