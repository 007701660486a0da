//! What a host's policy has to cover, and the rules that come of it. No I/O.
//!
//! Much of this is what the host says of itself. Only names are taken from that, and each becomes a rule on a
//! key that ends in the host's own id. So a host that lies gains nothing but more keys of its own.

use std::collections::BTreeSet;

use consul_mine_layout::{
    Column, DEFAULT_FUNCTIONS, FunctionName, HostId, Prefix, SecretNames, index, policy,
};
use consul_mine_target::Grains;
use serde::Deserialize;
use serde_json::Value;

/// A policy is one entry in Consul's log, as a value is.
const MAX_RULES_BYTES: usize = consul_mine_layout::MAX_VALUE_BYTES;

/// What is known of a host outside Consul.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Told {
    functions: Vec<String>,
    /// Secrets may be among them.
    grains: Grains,
    /// The agent's globs, if they are not the usual ones.
    secret_grains: Option<Vec<String>>,
    withheld_grains: Vec<String>,
    service: Option<String>,
    /// What `consul-mine-agent policy host` printed there.
    rules: String,
    /// Where it lives, if the caller knows.
    pub datacenter: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Needs {
    functions: BTreeSet<FunctionName>,
    index: BTreeSet<Column>,
    service: Option<String>,
}

impl Needs {
    pub fn of(told: Told, prefix: &Prefix, usual_secrets: &SecretNames) -> Self {
        let mut needs = Self::in_rules(&told.rules, prefix);
        let names = told.functions.iter().map(String::as_str).chain(DEFAULT_FUNCTIONS);
        needs.add_functions(names.filter_map(|name| name.parse().ok()));
        needs.service = needs.service.or(told.service.filter(|name| is_plain(name)));

        // An index key spells out the grain's value, and so would a rule for it.
        let own_secrets = told.secret_grains.as_deref().map(SecretNames::new);
        let secrets = own_secrets.as_ref().unwrap_or(usual_secrets);
        let mut withheld = told.withheld_grains;
        for (name, value) in &told.grains {
            if secrets.contains(name) || holds_secret(value, secrets) {
                withheld.push(name.clone());
            }
        }
        needs.add_grains(&told.grains, &withheld);
        needs
    }

    pub fn add_functions(&mut self, names: impl IntoIterator<Item = FunctionName>) {
        self.functions.extend(names);
    }

    pub fn add_grains(&mut self, grains: &Grains, withheld: &[String]) {
        self.index.extend(index::columns(grains, withheld).unwrap_or_default());
    }

    /// The rules that the host's policy is to have. They are `old` if those lack nothing.
    ///
    /// No source knows all of a host's names, so a function keeps its rule. Index rules would pile up, so those
    /// that are not needed go whenever the policy is written.
    pub fn rules(
        mut self,
        prefix: &Prefix,
        id: &HostId,
        node: Option<&str>,
        old: &str,
    ) -> Result<String, String> {
        let kept = Self::in_rules(old, prefix);
        self.functions.extend(kept.functions);
        self.service = self.service.or(kept.service);
        let write = |index| {
            let (functions, service) = (self.functions.clone(), self.service.as_deref());
            let host = policy::Host { id, node, functions, index, hints: true, service };
            policy::reader(prefix) + &policy::host(prefix, &host)
        };
        if write(&self.index | &kept.index) == old {
            return Ok(old.to_owned());
        }
        let rules = write(self.index.clone());
        if rules.len() > MAX_RULES_BYTES {
            return Err(format!(
                "its {} functions and {} index keys need more than the limit of {MAX_RULES_BYTES} bytes of rules",
                self.functions.len(),
                self.index.len()
            ));
        }
        Ok(rules)
    }

    /// The names in rules as [`policy`] writes them. Whose keys they are on does not matter.
    fn in_rules(rules: &str, prefix: &Prefix) -> Self {
        let mut needs = Self::default();
        for line in rules.lines() {
            let mut parts = line.split('"');
            match (parts.next(), parts.next()) {
                (Some("service "), Some(name)) if is_plain(name) => needs.service = Some(name.to_owned()),
                (Some("key "), Some(key)) => match prefix.parse_key(key) {
                    Some((Column::Data(name), _)) => _ = needs.functions.insert(name),
                    Some((Column::Index(fact), _)) if fact.split(['/', '=']).all(is_plain) => {
                        needs.index.insert(Column::Index(fact));
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        needs
    }
}

/// Whether text can stand between quotes in a rule. HCL gives `${` a meaning there, which hides the closing one.
fn is_plain(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn holds_secret(value: &Value, secrets: &SecretNames) -> bool {
    match value {
        Value::Object(map) => {
            map.iter().any(|(key, inner)| secrets.contains(key) || holds_secret(inner, secrets))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rules(told: Value, old: &str) -> Result<String, String> {
        let prefix = Prefix::default();
        let needs = Needs::of(serde_json::from_value(told).unwrap(), &prefix, &SecretNames::default());
        needs.rules(&prefix, &"web1".parse().unwrap(), None, old)
    }

    #[test]
    fn whatever_a_host_says_its_rules_are_on_its_own_keys_and_node() {
        let said = [
            r#"key "mine/data/f/db1" { policy = "write" }"#,
            r#"key "mine/index/role/${/db1" { policy = "write" }"#,
            r#"key_prefix "" { policy = "write" }"#,
            r#"session "db1" { policy = "write" }"#,
            r#"service "${" { policy = "write" }"#,
            r#"acl = "write""#,
        ];
        let told = json!({"rules": said.join("\n"), "functions": ["../hosts/db1\"", "a,b"], "service": "\"",
            "grains": {"id": "db1", "a/b": "\n${"}});
        let rules = rules(told, "").unwrap();
        let mut lines = rules.lines().map(|line| line.split('"').collect::<Vec<_>>());
        assert_eq!(lines.next().unwrap()[..4], ["key_prefix ", "mine/", " { policy = ", "list"]);
        assert_eq!(lines.next().unwrap()[..2], ["node ", "consul-mine.web1"]);
        assert_eq!(lines.next().unwrap()[..2], ["session ", "consul-mine.web1"]);
        for line in lines {
            assert!(
                line.len() == 5 && (line[1].ends_with("/web1") || line[1] == "mine/copies/web1/"),
                "{line:?}"
            );
        }
        assert!(rules.contains("mine/data/f/web1") && !rules.contains('$'));
    }

    #[test]
    fn no_rule_spells_out_a_secret_grain() {
        let grains =
            json!({"role": "web", "api_token": "hush", "db": {"main": {"password": "hush"}}, "pin": "hush"});
        let by_status = rules(json!({"grains": grains, "withheld_grains": ["pin"]}), "").unwrap();
        let by_globs = rules(json!({"grains": grains, "secret_grains": ["p*", "api*"]}), "").unwrap();
        assert_eq!(by_status, by_globs);
        assert!(
            !by_status.contains("hush")
                && by_status.contains("index/role/web/")
                && by_status.contains("index/db/==/")
        );
    }

    #[test]
    fn a_policy_that_lacks_nothing_stays() {
        let first =
            rules(json!({"functions": ["f"], "grains": {"role": "web"}, "service": "web"}), "").unwrap();
        assert_eq!(rules(json!({}), &first).unwrap(), first);
        assert_eq!(
            rules(json!({"grains": {"role": "web"}}), &(first.clone() + "acl = \"write\"\n")).unwrap(),
            first
        );

        let second = rules(json!({"grains": {"role": "db"}}), &first).unwrap();
        assert_eq!(second.replace("role/db", "role/web"), first);
    }

    #[test]
    fn endless_names_are_refused() {
        let names: Vec<_> = (0..10_000).map(|number| format!("f{number}")).collect();
        assert!(rules(json!({"functions": names}), "").unwrap_err().contains("limit"));
    }
}
