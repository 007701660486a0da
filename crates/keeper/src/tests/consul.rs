//! A Consul in memory, in which a test can act between any two of a keeper's requests.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use consul_mine_client::{Entry, Error, MAX_TXN_OPS, Op, OpError, Read};
use consul_mine_layout::{HostRecord, Manifest};
use serde_json::json;

use crate::Store;

#[derive(Clone)]
pub struct Stored {
    pub value: Vec<u8>,
    session: Option<String>,
    index: u64,
}

type Interruption = Box<dyn FnOnce(&Consul)>;

#[derive(Default)]
pub struct Consul {
    pub keys: RefCell<BTreeMap<String, Stored>>,
    pub index: Cell<u64>,
    pub requests: Cell<usize>,
    pub is_down: Cell<bool>,
    /// Runs just before the request with this number.
    pub interruption: RefCell<Option<(usize, Interruption)>>,
}

impl Consul {
    pub fn put(&self, key: &str, value: &[u8], session: Option<&str>) {
        self.index.set(self.index.get() + 1);
        let stored =
            Stored { value: value.into(), session: session.map(Into::into), index: self.index.get() };
        self.keys.borrow_mut().insert(format!("mine/{key}"), stored);
    }

    pub fn delete(&self, key: &str) {
        self.index.set(self.index.get() + 1);
        self.keys.borrow_mut().remove(&format!("mine/{key}"));
    }

    /// Starts a host that keeps no copies, and returns its session.
    pub fn start_forgetful(&self, id: &str) -> String {
        let session = format!("session-{}", self.index.get());
        self.put(&format!("hosts/{id}"), &HostRecord::default().to_bytes(), Some(&session));
        session
    }

    /// Starts a host that remembers. It has more hints than one transaction holds.
    pub fn start(&self, id: &str, role: &str) {
        let manifest = Manifest {
            session: self.start_forgetful(id),
            copies: vec!["grains".into(), "data/f".into()],
            hints: (0..70).map(|n| format!("tag/{n}")).collect(),
            ..Manifest::default()
        };
        self.put(&format!("manifests/{id}"), &manifest.to_bytes(), None);
        self.put(&format!("copies/{id}/grains"), json!({"role": role}).to_string().as_bytes(), None);
        self.put(&format!("copies/{id}/data/f"), b"1", None);
        for fact in &manifest.hints {
            self.put(&format!("hints/{fact}/{id}"), b"", None);
        }
    }

    pub fn kill(&self, id: &str) {
        self.delete(&format!("hosts/{id}"));
    }

    pub fn edit_manifest(&self, id: &str, edit: impl FnOnce(&mut Manifest)) {
        let mut manifest =
            Manifest::parse(&self.keys.borrow()[&format!("mine/manifests/{id}")].value).unwrap();
        edit(&mut manifest);
        self.put(&format!("manifests/{id}"), &manifest.to_bytes(), None);
    }

    /// Every key of a host, without the prefix.
    pub fn keys_of(&self, id: &str) -> Vec<String> {
        let keys = self.keys.borrow();
        let own = keys.keys().filter(|key| key.split('/').any(|segment| segment == id));
        own.map(|key| key["mine/".len()..].to_owned()).collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.borrow().contains_key(&format!("mine/{key}"))
    }

    fn request(&self) -> Result<(), Error> {
        let number = self.requests.replace(self.requests.get() + 1);
        let interruption = self.interruption.borrow_mut().take_if(|(at, _)| *at == number);
        if let Some((_, interrupt)) = interruption {
            interrupt(self);
        }
        if self.is_down.get() {
            return Err(Error::Unavailable { status: 500, text: "No cluster leader".into() });
        }
        Ok(())
    }
}

impl Store for Consul {
    async fn snapshot(&self, reads: &[Read], mut found: impl FnMut(Entry)) -> Result<(), Error> {
        self.request()?;
        for (key, stored) in self.keys.borrow().iter() {
            if reads.iter().any(|read| match read {
                Read::Key(wanted) => key == wanted,
                Read::Tree(start) => key.starts_with(start),
            }) {
                let json = json!({
                    "Key": key, "Session": stored.session, "Flags": 1,
                    "ModifyIndex": stored.index, "Value": STANDARD.encode(&stored.value),
                });
                found(serde_json::from_str(&json.to_string()).unwrap());
            }
        }
        Ok(())
    }

    async fn keys(&self, start: &str) -> Result<Vec<String>, Error> {
        self.request()?;
        Ok(self.keys.borrow().keys().filter(|key| key.starts_with(start)).cloned().collect())
    }

    async fn probe(&self, _: &str) -> Result<u64, Error> {
        self.request().map(|()| self.index.get())
    }

    async fn folder_index(&self, folder: &str) -> Result<u64, Error> {
        self.probe(folder).await
    }

    async fn transact(&self, ops: &[Op<'_>]) -> Result<(), Error> {
        self.request()?;
        assert!(ops.len() <= MAX_TXN_OPS);
        let (mut keys, next) = (self.keys.borrow().clone(), self.index.get() + 1);
        for (at, op) in ops.iter().enumerate() {
            match *op {
                Op::Check { key, index } if keys.get(key).map(|stored| stored.index) != index => {
                    return Err(Error::RolledBack(vec![OpError {
                        op: at,
                        what: "failed index check".into(),
                    }]));
                }
                Op::Check { .. } => {}
                Op::Set { key, value, .. } => {
                    keys.insert(key.into(), Stored { value: value.into(), session: None, index: next });
                }
                Op::Delete { key } => _ = keys.remove(key),
                Op::DeleteTree { prefix } => keys.retain(|key, _| !key.starts_with(prefix)),
                _ => panic!("a keeper has no use for {op:?}"),
            }
        }
        self.index.set(next);
        self.keys.replace(keys);
        Ok(())
    }
}
