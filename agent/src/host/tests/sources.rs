//! Which source wins.

use super::*;

#[test]
fn the_minions_grains_rank_between_ours() {
    let mut host = host(json!({"grains": {"role": "file"}}));
    let grains = json!({"kernelrelease": "salt", "ipv4": ["old"], "role": "salt", "id": "x", "pid": 1, "a_token": "hush"});
    import(&mut host, json!({"grains": grains}));
    assert_eq!(
        json!(host.merged.grains),
        json!({"id": "web1", "kernelrelease": "salt", "ipv4": ["live"], "role": "file"})
    );
    let sources =
        json!({"id": "native", "kernelrelease": "minion_report", "ipv4": "native", "role": "agent_config"});
    assert_eq!(json!(host.merged.grain_sources), sources);
    assert!(!json!(host.saved()).to_string().contains("hush"));
}

#[test]
fn what_was_withheld_is_that_of_the_layer_that_won() {
    let mut host = host(json!({}));
    import(&mut host, json!({"grains": {"a_token": 1, "db": {"password": 1}, "ldap": {"secret": 1}}}));
    edit(&mut host, 1, json!({"grains": {"db": {"user": 1}, "mq": {"passwd": 1}}}));
    assert_eq!(
        restarted(&host, native("first", "6.1")).merged.withheld,
        ["a_token", "ldap:secret", "mq:passwd"]
    );
}

#[test]
fn a_report_gives_way_once_the_machine_has_changed_or_rebooted() {
    let mut host = host(json!({}));
    import(&mut host, json!({"grains": {"kernelrelease": "salt", "custom": 1}}));
    for (boot, kernel, expected) in
        [("first", "6.1", "salt"), ("first", "6.2", "6.2"), ("second", "6.1", "6.1")]
    {
        let host = restarted(&host, native(boot, kernel));
        assert_eq!((grain(&host, "kernelrelease"), grain(&host, "custom")), (json!(expected), json!(1)));
    }
}

#[test]
fn after_a_reboot_the_agent_runs_the_configs_functions_until_the_minion_reports() {
    let mut before = host(json!({}));
    edit(&mut before, 1, json!({"mine_functions": {"f": []}}));
    import(
        &mut before,
        json!({"complete": true, "functions": {"f": {"value": "old"}, "pillar": {"value": 1}}}),
    );
    assert!(run(&mut before, Instant::now(), |_| Ok(json!("new"))).is_empty());
    let mut host = restarted(&before, native("second", "6.1"));
    assert_eq!(published(&host)["f"], "old");
    run(&mut host, Instant::now(), |_| Ok(json!("new")));
    assert_eq!(published(&host), json!({"f": "new", "pillar": 1}));
}

#[test]
fn the_minion_decides_only_how_the_same_text_is_read() {
    let mut host = host(json!({}));
    edit(&mut host, 1, json!({"grains_file": {"rack": 10}, "as_pyyaml": {"rack": 8}}));
    for (reported, expected) in [(7, 10), (8, 8), (10, 10), (8, 8)] {
        import(&mut host, json!({"grains": {"rack": reported}}));
        assert_eq!(grain(&host, "rack"), expected);
    }
    edit(&mut host, 2, json!({"grains_file": {"rack": 10}}));
    assert_eq!(grain(&host, "rack"), 10);
    edit(&mut host, 3, json!({}));
    assert_eq!(grain(&host, "rack"), Value::Null);
}

#[test]
fn what_moves_out_of_the_files_returns_with_a_minion_that_has_read_the_edit() {
    let document = json!({"complete": true, "grains": {"role": "web"}, "functions": {"f": {"value": 1}}, "remember": true});
    let has = |host: &Host| {
        [
            grain(host, "role") == "web",
            published(host)["f"] == 1,
            host.desired().remember == consul_mine_layout::Remember::Always,
        ]
    };
    let files =
        json!({"grains": {"role": "web"}, "mine_functions": {"f": []}, "consul_mine": {"remember": true}});
    for knows_process in [true, false] {
        let (mut host, started) = (host(json!({})), |time| Some(time).filter(|_| knows_process));
        edit(&mut host, 1000, files.clone());
        report(&mut host, 3000, started(2000), document.clone());
        edit(&mut host, 4000, json!({"mine_functions": {}}));
        report(&mut host, 5000, started(2000), document.clone());
        assert_eq!(has(&host), [false; 3]);
        report(&mut host, 7000, started(6000), json!({"complete": true, "grains": {}}));
        report(&mut host, 8000, started(6000), document.clone());
        assert_eq!(has(&host), [true; 3]);
    }
}

#[test]
fn with_the_mine_switched_off_none_of_the_minions_functions_runs() {
    let mut host = host(json!({}));
    edit(&mut host, 1000, json!({"mine_functions": {"f": []}}));
    report(&mut host, 3000, Some(2000), json!({"complete": true, "functions": {"f": {}, "pillar": {}}}));
    edit(&mut host, 4000, json!({"mine_functions": {"f": []}, "mine_enabled": false}));
    assert!(run(&mut host, Instant::now(), |_| Ok(json!(1))).is_empty());
    assert_eq!(published(&host), json!({}));
}

#[test]
fn what_the_minion_drops_goes_and_what_fails_there_stays() {
    let mut host = host(json!({}));
    import(
        &mut host,
        json!({"complete": true, "functions": {"a": {"value": null}, "b": {"value": 1}, "network.ip_addrs": {}}}),
    );
    import(&mut host, json!({"complete": true, "functions": {"a": {"error": "boom"}}}));
    assert_eq!(published(&host), json!({"a": null, "test.ping": "Pending"}));
    assert_eq!(host.failing(&"a".parse().unwrap()).unwrap().cause, "boom");
}

#[test]
fn allow_tgt_from_any_source_holds() {
    let mut host = host(json!({"mine_functions": {"ours": [], "theirs": [{"allow_tgt": "db*"}]}}));
    import(
        &mut host,
        json!({"complete": true, "functions": {"ours": {"restricted": true}, "theirs": {"value": 1}}}),
    );
    import(&mut host, json!({"functions": {"ours": {"value": 2}}}));
    assert_eq!(published(&host), json!({"ours": "Restricted", "theirs": "Restricted"}));
    assert!(run(&mut host, Instant::now(), |_| Ok(json!(3))).is_empty());
}

#[test]
fn docker_ps_is_master_only_unless_it_is_named_or_that_is_switched_off() {
    for (minion, expected) in [
        (json!({"mine_functions": {}}), "Restricted"),
        (json!({"mine_functions": {"docker.ps": []}}), "hush"),
        (json!({"consul_mine": {"master_only": ["!docker.ps"]}}), "hush"),
        (
            json!({"consul_mine": {"master_only": ["docker.*"]}, "mine_functions": {"docker.ps": []}}),
            "Restricted",
        ),
    ] {
        let mut host = host(json!({}));
        edit(&mut host, 1, minion);
        assert!(import(&mut host, json!({"functions": {"docker.ps": {"value": "hush"}}})).is_empty());
        assert_eq!(published(&host)["docker.ps"], expected);
        assert_eq!(json!(host.saved).to_string().contains("hush"), expected == "hush");
    }
}

#[test]
fn only_a_complete_report_unsets_an_option() {
    let mut host = host(json!({"mine_functions": {}}));
    import(&mut host, json!({"functions": {"join_token": {"value": 1}}}));
    import(&mut host, json!({"complete": true, "remember": true, "master_only": ["*_token"]}));
    import(&mut host, json!({"grains": {}}));
    assert_eq!(
        (published(&host), host.desired().remember == consul_mine_layout::Remember::Always),
        (json!({"join_token": "Restricted"}), true)
    );
    import(&mut host, json!({"complete": true}));
    assert_eq!(
        (published(&host), host.desired().remember == consul_mine_layout::Remember::Always),
        (json!({"join_token": 1}), false)
    );
}

#[test]
fn a_required_grain_is_found_as_a_target_finds_it() {
    let required = ["roles:0", "roles:-1", "disks:sda", "roles:1"];
    let host = host(json!({"require_grains": required, "grains": {"roles": ["web"], "disks": [{"sda": 1}]}}));
    assert_eq!(host.missing_grains(), ["roles:1"]);
}

#[test]
fn nothing_is_published_that_could_not_be_saved() {
    let mut host = host(json!({"mine_functions": {}}));
    let saved = Saved { minion_grains: parse(&json!({"role": "web"})), ..Saved::default() };
    assert!(host.set_saved(saved, |_| Err("disk full".into())).is_err());
    assert_eq!(grain(&host, "role"), Value::Null);
}
