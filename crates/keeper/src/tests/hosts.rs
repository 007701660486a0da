//! Writes what agents would.

use std::time::Duration;

use consul_mine_client::{SessionId, SessionInfo};
use consul_mine_layout::{DownNote, HostRecord, Manifest, Prefix, Remember, own_node};
use consul_mine_testkit::{Consul, Session};
use serde_json::json;
use tokio::time::Instant;

use super::{DAY, id};

/// Keys are given without the prefix.
pub trait Hosts {
    fn put(&self, key: &str, value: &[u8]);
    fn delete(&self, key: &str);
    /// Starts a host that keeps no copies, and returns its session.
    fn start_bare(&self, host: &str) -> String;
    fn start_with(&self, host: &str, remember: Remember, hints: usize);
    fn kill(&self, host: &str);
    /// Ends the session that holds the copies of a host which is remembered for two days.
    fn expire_copies(&self, host: &str);
    fn edit_record(&self, host: &str, edit: impl FnOnce(&mut HostRecord));
    fn edit_manifest(&self, host: &str, edit: impl FnOnce(&mut Manifest));
    fn note(&self, host: &str) -> Option<DownNote>;
    fn keys_of(&self, host: &str) -> Vec<String>;

    /// Starts a host that is remembered for good, with more hints than one transaction holds.
    fn start(&self, host: &str) {
        self.start_with(host, Remember::Always, 70);
    }
}

impl Hosts for Consul {
    fn put(&self, key: &str, value: &[u8]) {
        self.world().put(&format!("mine/{key}"), value, None);
    }

    fn delete(&self, key: &str) {
        self.world().delete(&format!("mine/{key}"));
    }

    fn start_bare(&self, host: &str) -> String {
        self.kill(host);
        let session = open_session(self, host, Prefix::default().session_name(&id(host)));
        self.world().put(&format!("mine/hosts/{host}"), &HostRecord::default().to_bytes(), Some(&session));
        session
    }

    fn start_with(&self, host: &str, remember: Remember, hints: usize) {
        let manifest = Manifest {
            session: self.start_bare(host),
            copies: vec!["grains".into(), "data/f".into()],
            hints: (0..hints).map(|n| format!("tag/{n}")).collect(),
            ..Manifest::default()
        };
        let holder = match remember {
            Remember::Never => Some(manifest.session.clone()),
            Remember::TwoDays => {
                self.expire_copies(host);
                Some(open_session(self, host, Prefix::default().copies_session_name(&id(host))))
            }
            Remember::Always => None,
        };
        let put =
            |key: String, value: &[u8]| self.world().put(&format!("mine/{key}"), value, holder.as_deref());
        put(format!("manifests/{host}"), &manifest.to_bytes());
        let role = host.trim_end_matches(|c: char| c.is_ascii_digit());
        put(format!("copies/{host}/grains"), json!({"role": role}).to_string().as_bytes());
        put(format!("copies/{host}/data/f"), b"1");
        manifest.hints.iter().for_each(|fact| put(format!("hints/{fact}/{host}"), b""));
    }

    fn kill(&self, host: &str) {
        let name = Prefix::default().session_name(&id(host));
        self.world().end_sessions(|_, session| session.info.name == name);
    }

    fn expire_copies(&self, host: &str) {
        let name = Prefix::default().copies_session_name(&id(host));
        self.world().end_sessions(|_, session| session.info.name == name);
    }

    fn edit_record(&self, host: &str, edit: impl FnOnce(&mut HostRecord)) {
        rewrite(self, &format!("mine/hosts/{host}"), |old| {
            let mut record = HostRecord::parse(old).unwrap();
            edit(&mut record);
            record.to_bytes()
        });
    }

    fn edit_manifest(&self, host: &str, edit: impl FnOnce(&mut Manifest)) {
        rewrite(self, &format!("mine/manifests/{host}"), |old| {
            let mut manifest = Manifest::parse(old).unwrap();
            edit(&mut manifest);
            manifest.to_bytes()
        });
    }

    fn note(&self, host: &str) -> Option<DownNote> {
        Some(
            serde_json::from_slice(&self.world().data.keys.get(&format!("mine/down/{host}"))?.value).unwrap(),
        )
    }

    fn keys_of(&self, host: &str) -> Vec<String> {
        let world = self.world();
        let own = world.data.keys.keys().filter(|key| key.split('/').any(|segment| segment == host));
        own.map(|key| key["mine/".len()..].to_owned()).collect()
    }
}

/// On the host's own node. It lasts until the test ends it.
fn open_session(consul: &Consul, host: &str, name: String) -> String {
    let (mut world, node, ttl) = (consul.world(), own_node(&id(host)), Duration::from_secs(DAY));
    let session = format!("session-{}", world.next_index());
    world.data.nodes.insert(node.clone());
    let opened = Session { info: SessionInfo { name, node }, ttl, expires: Instant::now() + ttl };
    world.data.sessions.insert(SessionId(session.clone()), opened);
    session
}

fn rewrite(consul: &Consul, key: &str, change: impl FnOnce(&[u8]) -> Vec<u8>) {
    let old = consul.world().data.keys[key].clone();
    consul.world().put(key, &change(&old.value), old.session.as_ref().map(|session| session.0.as_str()));
}
