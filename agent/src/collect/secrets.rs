//! What never reaches Consul: grains with secret names, and a host's private SSH keys.

use std::collections::BTreeMap;

use consul_mine_layout::SecretNames;
use consul_mine_target::Grains;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::lookup::Options;
use super::{Call, any_text};

/// The filter as `agent.yaml` states it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SecretRules {
    /// Globs of names. `None` stands for the usual ones.
    pub secret: Option<Vec<String>>,
    /// `public_grains`. Only an exact `a:b` path there is published whatever its name.
    pub public: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Secrets {
    names: SecretNames,
    public: Vec<String>,
}

/// Grains that have been through the filter, and may be saved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Screened {
    pub grains: Grains,
    /// The `a:b` paths that were taken out, by their top-level grain.
    pub withheld: BTreeMap<String, Vec<String>>,
}

impl Screened {
    /// The top-level grains, with those that were taken out whole.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.grains.keys().chain(self.withheld.keys().filter(|name| !self.grains.contains_key(*name)))
    }

    pub fn has(&self, name: &str) -> bool {
        self.grains.contains_key(name) || self.withheld.contains_key(name)
    }
}

impl Secrets {
    pub fn new(rules: &SecretRules) -> Self {
        let names = rules.secret.as_deref().map(SecretNames::new).unwrap_or_default();
        Self { names, public: Vec::new() }.with_public(&rules.public)
    }

    pub fn with_public(&self, paths: &[String]) -> Self {
        Self { names: self.names.clone(), public: paths.iter().map(|path| path.to_lowercase()).collect() }
    }

    /// Removes secrets at any depth.
    pub fn screen_grains(&self, grains: Grains) -> Screened {
        let mut screened = Screened::default();
        for (name, value) in grains {
            let (mut grain, mut left_out) = (Map::from_iter([(name.clone(), value)]), Vec::new());
            self.strip_mapping(&mut grain, "", &mut left_out);
            screened.grains.extend(grain);
            if !left_out.is_empty() {
                left_out.sort();
                left_out.dedup();
                screened.withheld.insert(name, left_out);
            }
        }
        screened
    }

    /// The part of a call's result that may be published. Screening it again changes nothing.
    pub fn screen(&self, call: &Call, mut value: Value) -> Value {
        match (call.function.as_str(), &mut value) {
            ("grains.item", Value::Object(found)) => {
                let options = Options::of_item(call);
                for (key, item) in found {
                    self.screen_found(&options, &key.as_str().into(), item);
                }
            }
            ("grains.get" | "grains.fetch", found) => {
                let key = call.args.first().or_else(|| call.kwargs.get("key"));
                self.screen_found(&Options::of_get(call), key.unwrap_or(&Value::Null), found);
            }
            ("grains.get_or_set_hash", found) => {
                let key = call.args.first().or_else(|| call.kwargs.get("name"));
                self.screen_found(&Options::of_item(call), key.unwrap_or(&Value::Null), found);
            }
            ("ssh.host_keys", Value::Object(keys)) => {
                keys.retain(|name, key| name.ends_with(".pub") && !holds_private_key(key));
            }
            ("ssh.host_keys", other) if holds_private_key(other) => *other = Map::new().into(),
            (_, other) if call.reads_grains() => self.strip(other, "", &mut Vec::new()),
            _ => {}
        }
        drop_private_keys(&mut value);
        value
    }

    /// Screens what a look-up of `key` found.
    fn screen_found(&self, options: &Options, key: &Value, found: &mut Value) {
        let (mut above, mut is_secret, mut by_position) = (String::new(), false, false);
        for step in options.path(key) {
            is_secret |= self.is_secret(&above, &step);
            by_position = step.parse::<isize>().is_ok();
            // The filter's paths pass through lists without naming a position.
            if !by_position {
                above = format!("{above}{step}:");
            }
        }
        // `kernelparams:3` reaches a pair without naming it.
        if is_secret || (by_position && self.secret_pair(&above, found).is_some()) {
            found.clone_from(&options.default);
        }
        self.strip(found, &above, &mut Vec::new());
    }

    /// `above` is the path that leads to `name`, with a colon after each step.
    fn is_secret(&self, above: &str, name: &str) -> bool {
        self.names.contains(name) && !self.public.contains(&format!("{above}{name}").to_lowercase())
    }

    /// The name in a `[name, value]` pair, if it is secret.
    fn secret_pair<'a>(&self, above: &str, item: &'a Value) -> Option<&'a str> {
        match item.as_array()?.as_slice() {
            [Value::String(name), _] if self.is_secret(above, name) => Some(name),
            _ => None,
        }
    }

    fn strip_mapping(&self, mapping: &mut Map<String, Value>, above: &str, left_out: &mut Vec<String>) {
        mapping.retain(|name, value| {
            let secret = self.is_secret(above, name);
            if secret {
                left_out.push(format!("{above}{name}"));
            } else {
                self.strip(value, &format!("{above}{name}:"), left_out);
            }
            !secret
        });
    }

    fn strip(&self, value: &mut Value, above: &str, left_out: &mut Vec<String>) {
        match value {
            Value::Object(mapping) => self.strip_mapping(mapping, above, left_out),
            Value::Array(items) => items.retain_mut(|item| {
                // Stripping can turn a longer list into a pair, so pairs are judged after it as well.
                if self.secret_pair(above, item).is_none() {
                    self.strip(item, above, left_out);
                }
                self.secret_pair(above, item)
                    .inspect(|name| left_out.push(format!("{above}{name}")))
                    .is_none()
            }),
            _ => {}
        }
    }
}

fn holds_private_key(value: &Value) -> bool {
    any_text(value, |text| text.contains("PRIVATE KEY"))
}

fn drop_private_keys(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_private_keys),
        Value::Object(entries) => entries.retain(|name, item| {
            let file = name.rsplit('/').next().unwrap_or(name);
            let private = file.starts_with("ssh_host_") && file.ends_with("_key") && holds_private_key(item);
            drop_private_keys(item);
            !private
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const PRIVATE: &str = "-----BEGIN OPENSSH PRIVATE KEY-----";

    fn screened(call: Value, value: Value) -> Value {
        let call = serde_json::from_value(call).unwrap();
        let once = Secrets::default().screen(&call, value);
        assert_eq!(Secrets::default().screen(&call, once.clone()), once);
        once
    }

    #[test]
    fn secret_names_go_at_any_depth() {
        let grains = json!({
            "API_Token": 1,
            "db": {"user": "app", "password": "x"},
            "users": [{"name": "a", "passwd": "x"}],
            "kernelparams": [["quiet", null], ["luks.secret", "x"]],
            "roles": ["secret-store", "web"],
        });
        let screened = Secrets::default().screen_grains(grains.as_object().unwrap().clone());
        let left_out: Vec<_> = screened.withheld.into_values().flatten().collect();
        assert_eq!(left_out, ["API_Token", "db:password", "kernelparams:luks.secret", "users:passwd"]);
        let kept = json!({
            "db": {"user": "app"},
            "users": [{"name": "a"}],
            "kernelparams": [["quiet", null]],
            "roles": ["secret-store", "web"],
        });
        assert_eq!(Value::from(screened.grains), kept);
    }

    #[test]
    fn a_public_path_excepts_only_itself() {
        let secrets = Secrets::new(&SecretRules {
            secret: None,
            public: vec!["Cassandra:num_tokens".into(), "*".into()],
        });
        let cassandra = json!({"num_tokens": 16, "password": "x"});
        let grains = json!({"cassandra": cassandra, "num_tokens": 1});
        let screened = secrets.screen_grains(grains.as_object().unwrap().clone());
        assert_eq!(Value::from(screened.grains), json!({"cassandra": {"num_tokens": 16}}));
        let get = |path: &str| Call { args: vec![path.into()], ..Call::new("grains.get") };
        assert_eq!(secrets.screen(&get("cassandra"), cassandra), json!({"num_tokens": 16}));
        assert_eq!(secrets.screen(&get("cassandra:num_tokens"), json!(16)), 16);
        assert_eq!(secrets.screen(&get("num_tokens"), json!(1)), "");
    }

    #[test]
    fn a_secret_looks_like_a_missing_grain() {
        let get = |args: Value| json!({"function": "grains.get", "args": args});
        assert_eq!(screened(get(json!(["db:password"])), json!("x")), "");
        assert_eq!(screened(get(json!(["secrets|db", 7, "|"])), json!("x")), 7);
        assert_eq!(screened(get(json!([["db", "password"]])), json!("x")), "");
        assert_eq!(screened(get(json!(["kernelparams:1"])), json!(["luks.secret", "x"])), "");
        assert_eq!(screened(get(json!(["db"])), json!({"user": "a", "password": "x"})), json!({"user": "a"}));
        let fetch = json!({"function": "grains.fetch", "kwargs": {"key": "token", "default": null}});
        assert_eq!(screened(fetch, json!("x")), Value::Null);
        let item =
            screened(json!({"function": "grains.item"}), json!({"db:password": "x", "db": {"token": 1}}));
        assert_eq!(item, json!({"db:password": "", "db": {}}));
    }

    #[test]
    fn only_grains_functions_lose_secret_names() {
        assert_eq!(screened(json!({"function": "grains.items"}), json!({"token": 1})), json!({}));
        assert_eq!(screened(json!({"function": "join"}), json!({"token": 1})), json!({"token": 1}));
    }

    #[test]
    fn private_host_keys_go() {
        let keys = json!({"rsa": "anything", "rsa.pub": "ssh-rsa A", "dsa.pub": PRIVATE});
        assert_eq!(screened(json!({"function": "ssh.host_keys"}), keys), json!({"rsa.pub": "ssh-rsa A"}));
        let files = json!([{"/etc/ssh/ssh_host_rsa_key": PRIVATE, "ssh_host_dsa_key": "0600"}]);
        assert_eq!(screened(json!({"function": "files"}), files), json!([{"ssh_host_dsa_key": "0600"}]));
    }
}
