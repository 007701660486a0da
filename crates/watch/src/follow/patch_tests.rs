use consul_mine_read::{Host, Want};
use consul_mine_target::{Kind, Nodegroups, Target};
use consul_mine_testkit::Consul;
use futures_util::FutureExt;

use super::*;

const SESSION: Option<&str> = Some("s");

/// A fleet of 3,000 whose every `f` is 0, and the answer that a whole read gave.
struct Fleet {
    consul: Consul,
    query: Query,
    base: Base,
}

fn ids() -> Vec<String> {
    let role = |number: usize| ["web", "web", "worker", "db"][number % 4];
    let mut ids: Vec<_> = (0..3000).map(|number| format!("{}{number}.example", role(number))).collect();
    ids.sort();
    ids
}

impl Fleet {
    fn new(kind: Kind, target: &str) -> Self {
        let (consul, mut found) = (Consul::default(), Found::default());
        for id in ids() {
            for folder in ["hosts", "grains", "data/f"] {
                consul.world().put(&format!("mine/{folder}/{id}"), b"0", SESSION);
            }
            let mut host = Host::default();
            host.session = SESSION.map(Session::new);
            host.set_value(0, Json::from(&0.into()));
            found.hosts.push((id.parse().unwrap(), host));
        }
        let index = consul.world().next_index();
        let target = Target::parse(kind, target, &Nodegroups::default()).unwrap();
        let query = Query::new(target, Want { functions: vec!["f".parse().unwrap()], ..Want::default() });
        Self { consul, query, base: Base { found: found.into(), reads: vec![folder()], index } }
    }

    fn put(&self, key: &str, value: &str) {
        self.consul.world().put(&format!("mine/{key}"), value.as_bytes(), SESSION);
    }

    /// The hosts that have joined, left or changed.
    fn patch(&mut self) -> Option<Vec<String>> {
        let (since, prefix, wait) = (self.base.index, Prefix::default(), folder());
        let found =
            self.base.patch(&self.consul, &prefix, &self.query, &wait, since).now_or_never()?.unwrap()?;
        assert!(found.hosts.is_sorted_by_key(|(id, _)| id));
        let changed = found.hosts.iter().filter(|(_, host)| host.value(0).unwrap().as_str() != "0");
        let left = ids()
            .into_iter()
            .filter(|id| found.hosts.binary_search_by(|(own, _)| own.as_str().cmp(id)).is_err());
        Some(changed.map(|(id, _)| id.to_string()).chain(left).collect())
    }
}

fn folder() -> Read {
    Read::Tree("mine/data/f/".into())
}

#[test]
fn new_values_are_found_wherever_they_are() {
    let (mut rng, ids) = (fastrand::Rng::with_seed(1), ids());
    for _ in 0..5 {
        let mut fleet = Fleet::new(Kind::Grain, "env:prod");
        let changed: BTreeSet<_> = (0..rng.usize(1..4)).map(|_| rng.choice(&ids).unwrap().clone()).collect();
        changed.iter().for_each(|id| fleet.put(&format!("data/f/{id}"), "1"));
        assert_eq!(fleet.patch(), Some(changed.into_iter().collect()));
    }
}

#[test]
fn hosts_that_join_by_their_ids_and_hosts_that_leave_are_found() {
    let mut fleet = Fleet::new(Kind::Glob, "*");
    ["Z", "db3x", "web", "wx"].iter().for_each(|id| fleet.put(&format!("data/f/{id}"), "1"));
    fleet.consul.world().delete("mine/data/f/worker2.example");
    assert_eq!(fleet.patch().unwrap(), ["Z", "db3x", "web", "wx", "worker2.example"]);
}

#[test]
fn what_may_concern_more_than_a_hosts_values_takes_a_whole_read() {
    let changes: [fn(&Fleet); 9] = [
        |fleet| fleet.put("data/f/web", "1"),
        |fleet| fleet.put("data/f/wx", "1"),
        |fleet| fleet.put("data/f/Z", "1"),
        |fleet| fleet.put("data/f/db3x", "1"),
        |fleet| fleet.put("data/f/db3.example", "not JSON"),
        |fleet| fleet.put("hosts/web1.example", "1"),
        |fleet| fleet.put("grains/web1.example", "1"),
        |fleet| {
            fleet.consul.world().delete("mine/data/f/worker2.example");
            fleet.put("returned/other", "{}");
        },
        |fleet| fleet.consul.world().put("mine/data/f/db3.example", b"1", Some("another")),
    ];
    for (case, change) in changes.iter().enumerate() {
        let mut fleet = Fleet::new(Kind::Grain, "env:prod");
        fleet.put("data/f/web1.example", "1");
        change(&fleet);
        assert_eq!(fleet.patch(), None, "case {case}");
    }
}
