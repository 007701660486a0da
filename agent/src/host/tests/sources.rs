//! Which source wins.

use super::*;

#[test]
fn the_minions_grains_rank_between_ours() {
    let mut host = host(json!({"grains": {"role": "file"}}));
    let grains = json!({"kernelrelease": "salt", "ipv4": ["old"], "role": "salt", "id": "x", "pid": 1});
    import(&mut host, json!({"grains": grains}));
    let expected = json!({"id": "web1", "kernelrelease": "salt", "ipv4": ["live"], "role": "file"});
    assert_eq!(json!(host.merged.grains.public), expected);
    let sources =
        json!({"id": "native", "kernelrelease": "minion_report", "ipv4": "native", "role": "agent_config"});
    assert_eq!(json!(host.merged.grains.sources), sources);
}

#[test]
fn a_grain_that_salt_lacks_is_not_filled_in() {
    let mut host = host(json!({}));
    edit(&mut host, 1, json!({"grains": {"role": "web"}}));
    assert_eq!(json!(host.merged.grains.public), json!({"id": "web1", "role": "web"}));
}

#[test]
fn the_addresses_follow_the_host_and_keep_what_a_module_added() {
    let mut host = host(json!({}));
    edit(&mut host, 1, json!({"grains": {"ipv4": ["live", "floating"]}}));
    host.set_native(Native { network: parse(&json!({"ipv4": ["new"]})), ..host.native.clone() }).unwrap();
    assert_eq!(grain(&host, "ipv4"), json!(["new", "floating"]));
}

#[test]
fn the_default_route_comes_first_in_the_default_function_alone() {
    let addresses = json!(["172.17.0.1", "192.0.2.7"]);
    for (settings, first, address) in [
        (json!({}), "192.0.2.7", Some("192.0.2.7")),
        (json!({"mine_functions": {"network.ip_addrs": []}, "secret_grains": ["ipv4"]}), "172.17.0.1", None),
    ] {
        let (mut host, network) = (host(settings), parse(&json!({"ipv4": addresses})));
        host.set_native(Native { network, address: "192.0.2.7".parse().ok(), ..Native::default() }).unwrap();
        run(&mut host, Instant::now(), |_| Ok(addresses.clone()));
        assert_eq!(published(&host)["network.ip_addrs"][0], first);
        assert_eq!(host.desired().address.as_deref(), address);
    }
}

#[test]
fn a_fault_keeps_the_grains_that_it_took_and_no_others() {
    const BROKEN: &str = "[CRITICAL] Failed to load grains defined in grain file site.site in function <f>";
    let mut host = host(json!({}));
    edit(&mut host, 1, json!({"grains": {"role": "web", "rack": 1}}));
    answer(&mut host, 2, json!({"grains": {"rack": 1}}), BROKEN).unwrap();
    answer(&mut host, 3, json!({}), BROKEN).unwrap();
    assert_eq!((grain(&host, "role"), grain(&host, "rack")), (json!("web"), Value::Null));
    edit(&mut host, 4, json!({}));
    assert_eq!(grain(&host, "role"), Value::Null);
}

#[test]
fn a_minion_is_held_back_until_salt_has_read_all_its_files() {
    let mut host = host(json!({}));
    host.saved.is_minion = true;
    assert!(answer(&mut host, 1, json!({}), "Bad syntax in grains file! Skipping.").is_err());
    assert!(host.awaits_salt());
    edit(&mut host, 2, json!({}));
    assert!(!host.awaits_salt());
}

#[test]
fn a_report_gives_way_once_the_machine_has_changed_or_rebooted() {
    let mut host = host(json!({}));
    import(&mut host, json!({"grains": {"kernelrelease": "salt", "rack": 1}}));
    for (boot, kernel, expected) in
        [("first", "6.1", "salt"), ("first", "6.2", "6.2"), ("second", "6.1", "6.1")]
    {
        let host = restarted(&host, native(boot, kernel));
        assert_eq!((grain(&host, "kernelrelease"), grain(&host, "rack")), (json!(expected), json!(1)));
    }
}

#[test]
fn the_agent_makes_only_those_of_the_minions_calls_that_show_nothing_private() {
    let mut host = host(json!({}));
    let functions = json!({"network.ip_addrs": [], "f": [{"mine_function": "cmd.run"}, "echo hush"]});
    edit(&mut host, 1, json!({"mine_functions": functions}));
    assert_eq!(run(&mut host, Instant::now(), |_| Ok(json!(1))), ["network.ip_addrs"]);
    assert_eq!(json!(host.merged.waiting), json!(["f"]));
    assert!(!json!(host.saved).to_string().contains("hush"));
    assert_eq!(
        import(&mut host, json!({"complete": true, "functions": {"f": {"function": "cmd.run"}}})).len(),
        1
    );
    assert!(run(&mut host, Instant::now(), |_| Ok(json!(1))).is_empty());
}

#[test]
fn an_older_process_cannot_undo_an_edit_but_its_values_count() {
    let functions = json!({"test.ping": {}, "f": {"value": 1}});
    let document =
        json!({"complete": true, "grains": {"role": "web"}, "functions": functions, "remember": true});
    let has = |host: &Host| {
        let has_ping = host.published().contains_key("test.ping");
        [
            grain(host, "role") == "web",
            has_ping,
            host.merged.options.remember == Some(true),
            published(host)["f"] == 1,
        ]
    };
    let mut host = host(json!({}));
    let functions = json!({"test.ping": [], "f": []});
    edit(
        &mut host,
        1000,
        json!({"grains": {"role": "web"}, "mine_functions": functions, "consul_mine": {"remember": true}}),
    );
    report(&mut host, 3000, Some(2000), document.clone());
    edit(&mut host, 4000, json!({"mine_functions": {}}));
    report(&mut host, 5000, Some(2000), document.clone());
    assert_eq!(has(&host), [false, false, false, true]);
    report(&mut host, 7000, Some(6000), document);
    assert_eq!(has(&host), [true; 4]);
}

#[test]
fn with_the_mine_switched_off_none_of_the_minions_functions_runs() {
    let mut host = host(json!({}));
    edit(&mut host, 1, json!({"mine_functions": {"test.ping": []}, "mine_enabled": false}));
    assert_eq!(published(&host), json!({}));
}

#[test]
fn a_host_with_a_master_is_settled_once_it_knows_the_names_in_salts_mine() {
    let mut host = host(json!({}));
    assert!(host.desired().settled);
    import(&mut host, json!({"has_master": true, "functions": {"gone": {"value": 1}}}));
    let mut saved = host.saved.clone();
    minion::delete(&mut saved, &"gone".parse().unwrap());
    host.set_saved(saved, |_| Ok(())).unwrap();
    let desired = host.desired();
    assert_eq!(
        json!((desired.settled, desired.deleted, desired.provisional.len())),
        json!([false, ["gone"], 2])
    );
    import(&mut host, json!({"complete": true, "in_salt_mine": ["gone", "old"]}));
    assert_eq!((host.desired().settled, published(&host)), (true, json!({"old": "Restricted"})));
}

#[test]
fn what_the_minion_drops_goes_and_what_fails_there_stays() {
    let mut host = host(json!({}));
    import(
        &mut host,
        json!({"complete": true, "functions": {"a": {"value": null}, "b": {"value": 1}, "network.ip_addrs": {}}}),
    );
    import(&mut host, json!({"complete": true, "functions": {"a": {"error": "boom"}}}));
    assert_eq!(published(&host), json!({"a": null}));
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
    let saved = parse(&json!({"reported": {"grains": {"grains": {"role": "web"}, "withheld": {}}}}));
    assert!(host.set_saved(saved, |_| Err("disk full".into())).is_err());
    assert_eq!(grain(&host, "role"), Value::Null);
}
