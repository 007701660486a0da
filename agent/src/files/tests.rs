use std::fs;
use std::path::PathBuf;

use nix::sys::stat::Mode;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::config::tests::config;

struct Minion(TempDir);

impl Minion {
    fn with(files: &[(&str, &str)]) -> Self {
        let minion = Self(tempfile::tempdir().unwrap());
        fs::create_dir(minion.0.path().join("minion.d")).unwrap();
        files.iter().for_each(|(name, text)| minion.write(name, text));
        minion
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn config(&self) -> Config {
        config(&json!({"salt_config_dir": self.0.path()}).to_string())
    }

    fn read(&self, last: Option<&Reading>) -> Result<Reading, Error> {
        read(&self.config(), last, Pipes::Refuse)
    }
}

fn files(minion: &str) -> Files {
    Minion::with(&[("minion", minion)]).read(None).unwrap().files
}

fn config_grains(reading: &Reading) -> Value {
    reading.files.minion.grains.grains.clone().into()
}

#[test]
fn empty_mine_functions_are_not_absent_ones() {
    assert_eq!(files("").minion.functions, None);
    assert_eq!(files("mine_functions:").minion.functions, Some(Default::default()));
}

#[test]
fn the_masters_key_is_looked_for_where_the_minion_keeps_it() {
    let key = |minion| files(minion).minion.master_key;
    assert_eq!(key("").unwrap(), PathBuf::from("/etc/salt/pki/minion/minion_master.pub"));
    assert_eq!(key("{root_dir: /opt, pki_dir: /pki}").unwrap(), PathBuf::from("/opt/pki/minion_master.pub"));
    assert_eq!(key("{root_dir: /opt, pki_dir: /opt/p}").unwrap(), PathBuf::from("/opt/p/minion_master.pub"));
    assert_eq!(key("file_client: local"), None);
    assert_eq!(key("master_type: disable"), None);
}

#[test]
fn mine_interval_is_in_minutes_and_counts_only_where_it_is_written() {
    let seconds = |minion| files(minion).minion.mine_interval.map(|interval| interval.as_secs());
    assert_eq!(
        ["", "mine_interval: 60", "mine_interval: '0.5'", "mine_interval: 0", "mine_interval: soon"]
            .map(seconds),
        [None, Some(3600), Some(30), None, None]
    );
}

#[test]
fn the_options_are_read_as_the_extension_reads_them() {
    let options = |text| json!(files(&format!("consul_mine: {text}")).minion.options);
    assert_eq!(
        options("{remember: 'True', master_only: 'a*, b'}"),
        json!({"remember": true, "master_only": ["a*", "b"]})
    );
    assert_eq!(
        options("{remember: 'sdb://env/R', master_only: [101]}"),
        json!({"remember": null, "master_only": ["101"]})
    );
    assert!(Minion::with(&[("minion", "consul_mine: {master_only: {a: 1}}")]).read(None).is_err());
}

#[test]
fn an_id_from_sdb_is_refused_unless_the_agent_has_its_own() {
    for minion in ["id: sdb://env/HOST_ID", "{id: web1, append_domain: 'sdb://env/DOMAIN'}"] {
        assert!(files(minion).id(&config(""), "web1").unwrap_err().to_string().contains("sdb address"));
        assert_eq!(files(minion).id(&config("id: own"), "web1").unwrap().as_str(), "own");
    }
}

#[test]
fn a_broken_file_keeps_its_last_good_contents_while_the_others_are_followed() {
    let minion =
        Minion::with(&[("minion.d/a.conf", "grains: {a: 1}"), ("minion.d/b.conf", "grains: {b: 1}")]);
    let good = minion.read(None).unwrap();
    minion.write("minion.d/a.conf", "grains: [");
    minion.write("minion.d/b.conf", "grains: {b: 2}");
    minion.write("minion.d/new.conf", "grains: web");
    nix::unistd::mkfifo(&minion.0.path().join("grains"), Mode::S_IRWXU).unwrap();
    let broken = minion.read(Some(&minion.read(Some(&good)).unwrap())).unwrap();
    assert_eq!((config_grains(&broken), broken.broken.len()), (json!({"a": 1, "b": 2}), 3));

    let restarted = minion.read(Some(&Reading::saved(broken.files))).unwrap();
    assert_eq!(config_grains(&minion.read(Some(&restarted)).unwrap()), json!({"a": 1, "b": 2}));
    assert!(minion.read(None).is_err());
    assert!(Minion::with(&[("minion", "[")]).read(Some(&good)).is_err());
}

#[test]
fn every_file_that_counts_is_watched() {
    for name in ["minion", "grains", "minion_id", "minion.d/a.conf", "included"] {
        let minion = Minion::with(&[("minion", "include: included"), ("minion.d/a.conf", "")]);
        let stamps = minion.read(None).unwrap().stamps;
        assert_eq!(stamps.again(), stamps);
        minion.write(name, "{}");
        assert_ne!(stamps.again(), stamps, "{name}");
    }
}
