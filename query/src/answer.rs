//! An answer: what a read found, and the ways to narrow it. No I/O.

use std::collections::BTreeSet;

use consul_mine_layout::{FunctionName, HostId};
use consul_mine_read::{Found, Host, Json, KeepGrains, Query, States, Warning};
use consul_mine_target::{Grains, grain_at};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// `{id: value}`
    Function,
    /// `{function: {id: value}}`
    Functions,
    /// `[id, ...]`
    Hosts,
    /// `{id: {grain: value}}`
    Grains,
}

pub struct Answer {
    pub shape: Shape,
    /// A host's values go by their position in this list.
    pub functions: Vec<FunctionName>,
    /// The grains that were asked for by name.
    pub grain_paths: Vec<String>,
    pub includes_down: bool,
    /// Sorted by id.
    pub hosts: Vec<(HostId, Host)>,
    pub warnings: Vec<String>,
    /// Empty without `--require-all`.
    pub required: BTreeSet<HostId>,
    pub for_salt: Option<AboutMine>,
}

/// What `mine.get` has to know of the whole mine, to trust an answer.
pub struct AboutMine {
    pub has_no_hosts: bool,
    /// Those that were not read because nothing says which to read.
    pub other_datacenters: Vec<String>,
}

impl Answer {
    pub fn new(shape: Shape, query: &Query, found: Found) -> Self {
        let grain_paths = match &query.want.grains {
            KeepGrains::Paths(paths) => paths.clone(),
            KeepGrains::None | KeepGrains::All => Vec::new(),
        };
        let required = if query.want.every_host { required(query, &found) } else { BTreeSet::new() };
        let mut answer = Self {
            shape,
            functions: query.want.functions.clone(),
            grain_paths,
            includes_down: query.states != States::Up,
            hosts: found.hosts,
            warnings: found.warnings.iter().map(ToString::to_string).collect(),
            required,
            for_salt: None,
        };
        if query.want.every_host {
            answer.drop_hosts_with_nothing();
        }
        answer
    }

    pub fn values(&self, function: usize) -> impl Iterator<Item = (&HostId, &Json)> {
        self.hosts.iter().filter_map(move |(id, host)| Some((id, host.value(function)?)))
    }

    pub fn ids(&self, is_one: impl Fn(&Host) -> bool) -> impl Iterator<Item = &HostId> {
        self.hosts.iter().filter(move |(_, host)| is_one(host)).map(|(id, _)| id)
    }

    pub fn host(&self, id: &HostId) -> Option<&Host> {
        self.hosts.binary_search_by(|(own, _)| own.cmp(id)).ok().map(|at| &self.hosts[at].1)
    }

    /// Replaces each value with the one address that [`own_address`] picks.
    pub fn pick_address(&mut self) {
        self.change_values("has no address", |address, value| {
            own_address(address, value).as_ref().map(Json::from)
        });
    }

    /// Replaces each value with its part at `path`, and leaves out those that have none.
    pub fn pick_field(&mut self, path: &str) {
        self.change_values(&format!("has no field {path}"), |_, value| field(value.parse(), path));
    }

    /// Leaves out the values that hold nothing.
    pub fn skip_empty(&mut self) {
        self.change_values("is empty", |_, value| (!is_empty(value)).then(|| value.clone()));
    }

    /// Leaves out, with a warning, each host for which `problem` names one.
    pub fn leave_out(&mut self, problem: impl Fn(&HostId, &Host) -> Option<&'static str>) {
        self.hosts.retain(|(id, host)| {
            let Some(problem) = problem(id, host) else { return true };
            self.warnings.push(format!("{id} was left out: {problem}"));
            false
        });
    }

    /// `change` gets the host's address too. `problem` is said of each value for which it gives nothing.
    fn change_values(&mut self, problem: &str, change: impl Fn(Option<&str>, &Json) -> Option<Json>) {
        for (id, host) in &mut self.hosts {
            let address = host.address().map(str::to_owned);
            host.change_values(|function, value| {
                let changed = change(address.as_deref(), value);
                if changed.is_none() {
                    let name = &self.functions[function];
                    self.warnings.push(format!("{id} was left out: its {name} {problem}"));
                }
                changed
            });
        }
        self.drop_hosts_with_nothing();
    }

    fn drop_hosts_with_nothing(&mut self) {
        self.hosts.retain(|(_, host)| (0..self.functions.len()).any(|function| host.may_have(function)));
    }
}

/// Every host that matches, with a value or without, each that the target lists, and each that may match and could
/// not be read whole.
fn required(query: &Query, found: &Found) -> BTreeSet<HostId> {
    let left_out = found.warnings.iter().flat_map(|warning| match warning {
        Warning::NotThere { ids } => ids.as_slice(),
        Warning::CutShort { id } | Warning::Unreadable { id: Some(id), .. }
            if query.target.judge_by_id(id.as_str()) != Some(false) =>
        {
            std::slice::from_ref(id)
        }
        _ => &[],
    });
    found.hosts.iter().map(|(id, _)| id).chain(left_out).cloned().collect()
}

/// Of a list, the address of the host's default route if it is there, and otherwise the first. Salt sorts addresses,
/// so the first may be that of a bridge such as `docker0`.
pub fn own_address(default_route: Option<&str>, value: &Json) -> Option<Value> {
    let value = value.parse();
    let Value::Array(members) = &value else { return Some(value) };
    let routed = default_route.and_then(|address| members.iter().find(|member| **member == address));
    routed.or(members.first()).cloned()
}

/// As with a grain, a key that is the whole path comes first. The walk starts above the value, which may be a list.
fn field(value: Value, path: &str) -> Option<Json> {
    if let Some(part) = value.get(path) {
        return Some(part.into());
    }
    let above = Grains::from_iter([("value".to_owned(), value)]);
    grain_at(&above, &format!("value:{path}")).map(Json::from)
}

fn is_empty(value: &Json) -> bool {
    is_empty_list(value) || is_empty_pair(value, b'{', b'}') || matches!(text(value), b"null" | b"\"\"")
}

pub fn is_empty_list(value: &Json) -> bool {
    is_empty_pair(value, b'[', b']')
}

fn is_empty_pair(value: &Json, open: u8, close: u8) -> bool {
    matches!(text(value), [first, inside @ .., last] if (*first, *last) == (open, close) && inside.trim_ascii().is_empty())
}

fn text(value: &Json) -> &[u8] {
    value.as_str().as_bytes().trim_ascii()
}

#[cfg(test)]
mod tests {
    use consul_mine_read::Want;
    use consul_mine_target::{Kind, Nodegroups, Target};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_is_found_as_a_grain_is() {
        let at = |value: &Value, path| field(value.clone(), path).map(|part| part.parse());
        let interfaces = json!({"eth0": {"inet": [{"address": "a"}], "up": null}, "eth0:1": 2});
        assert_eq!(at(&interfaces, "eth0:inet:0:address"), Some(json!("a")));
        assert_eq!(at(&interfaces, "eth0:up"), Some(Value::Null));
        assert_eq!(at(&interfaces, "eth0:1"), Some(json!(2)));
        assert_eq!(at(&interfaces, "eth1"), None);
        assert_eq!(at(&json!(["a", "b"]), "-1"), Some(json!("b")));
        assert_eq!(at(&json!("text"), "0"), None);
    }

    #[test]
    fn a_host_that_could_not_be_read_whole_is_required_unless_its_id_rules_it_out() {
        let target = Target::parse(Kind::Compound, "web* and G@env:prod", &Nodegroups::default()).unwrap();
        let query = Query::new(target, Want { every_host: true, ..Want::default() });
        let mut warnings: Vec<_> =
            ["db1", "web1"].map(|id| Warning::CutShort { id: id.parse().unwrap() }).into();
        let (key, why) = ("mine/grains/web2".into(), "it is corrupt".into());
        warnings.push(Warning::Unreadable { id: "web2".parse().ok(), key, why });
        let answer = Answer::new(Shape::Function, &query, Found { warnings, ..Found::default() });
        assert_eq!(answer.required, ["web1", "web2"].map(|id| id.parse().unwrap()).into());
    }

    #[test]
    fn false_and_zero_are_real_values() {
        let empty = |value: Value| is_empty(&Json::from(&value));
        assert!([json!([]), json!({}), json!(""), json!(null)].into_iter().all(empty));
        assert!(![json!(false), json!(0), json!(" "), json!([[]]), json!("[]")].into_iter().any(empty));
    }
}
