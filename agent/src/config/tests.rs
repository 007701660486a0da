//! The parts of the config that `check` does not print.

use serde_json::json;
use tempfile::TempDir;

use super::*;

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("salt")).unwrap();
    for (name, text) in [("agent.yaml", "")].iter().chain(files) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

fn config_in(folder: &TempDir) -> Config {
    let (config, salt) = (folder.path().join("agent.yaml"), folder.path().join("salt"));
    let id = "web1".parse().ok();
    load(&Flags { config: Some(config), salt_config_dir: Some(salt), id, ..Flags::default() }).unwrap()
}

#[test]
fn a_function_falls_back_to_the_general_pace() {
    let text = "interval: 2m\nschedule:\n  a: {interval: 5}\n  b: {timeout: 500ms}\n";
    let config = config_in(&folder_with(&[("agent.yaml", text)]));
    let seconds = |name: &str| {
        let pace = config.pace(&name.parse().unwrap());
        (pace.interval.as_secs_f64(), pace.timeout.as_secs_f64())
    };
    assert_eq!([seconds("a"), seconds("b"), seconds("c")], [(5.0, 30.0), (120.0, 0.5), (120.0, 30.0)]);
}

#[test]
fn empty_mine_functions_are_not_absent_ones() {
    let absent = config_in(&folder_with(&[]));
    assert_eq!((absent.own_functions, absent.minion_functions), (None, None));
    let empty =
        config_in(&folder_with(&[("agent.yaml", "mine_functions:"), ("salt/minion", "mine_functions:")]));
    assert_eq!((empty.own_functions, empty.minion_functions), (Some(BTreeMap::new()), Some(BTreeMap::new())));
}

#[test]
fn reloading_grains_reads_only_the_watched_files() {
    let folder = folder_with(&[
        ("agent.yaml", "grains_file: extra\ngrains: {own: 1}"),
        ("extra", "old: 1"),
        ("salt/minion", "grains: {minion: 1}"),
    ]);
    let config = config_in(&folder);
    assert_eq!(config.watched, [folder.path().join("salt/grains"), folder.path().join("extra")]);
    for (name, text) in [
        ("agent.yaml", "["),
        ("salt/minion", "["),
        ("salt/grains", "{minion: 2, new: 2}"),
        ("extra", "own: 2"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    assert_eq!(Value::from(config.reload_grains().unwrap()), json!({"minion": 1, "new": 2, "own": 1}));
}

#[test]
fn the_masters_key_is_looked_for_where_the_minion_keeps_it() {
    let key = |minion| config_in(&folder_with(&[("salt/minion", minion)])).salt.master_key;
    assert_eq!(key("").unwrap(), PathBuf::from("/etc/salt/pki/minion/minion_master.pub"));
    assert_eq!(key("{root_dir: /opt, pki_dir: /pki}").unwrap(), PathBuf::from("/opt/pki/minion_master.pub"));
    assert_eq!(key("{root_dir: /opt, pki_dir: /opt/p}").unwrap(), PathBuf::from("/opt/p/minion_master.pub"));
    assert_eq!(key("file_client: local"), None);
    assert_eq!(key("master_type: disable"), None);
}
