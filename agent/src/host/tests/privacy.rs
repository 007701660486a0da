//! What is public.

use super::*;

#[test]
fn grains_from_salt_are_private_unless_listed() {
    let grains = json!({
        "os": "Debian", "kernelparams": [], "roles": ["web"], "site": {"dc": 1, "key": 2}, "dsn": "x", "a_token": "hush",
    });
    for (listed, public, private) in [
        (json!([]), "id os roles", "dsn kernelparams site"),
        (json!(["site:dc", "DSN"]), "dsn id os roles site", "kernelparams site:key"),
        (json!(["*"]), "dsn id kernelparams os roles site", ""),
        (json!(["a_token"]), "a_token id os roles", "dsn kernelparams site"),
    ] {
        let (mut ours, mut salts) = (host(json!({"public_grains": listed})), host(json!({})));
        ours.saved = ours.saved.clone().with_inputs(&ours.config, None);
        edit(&mut ours, 1, json!({"grains": grains}));
        edit(&mut salts, 1, json!({"grains": grains, "consul_mine": {"public_grains": listed}}));
        for host in [ours, salts] {
            let merged = &host.merged.grains;
            assert_eq!(merged.public.keys().cloned().collect::<Vec<_>>().join(" "), public);
            assert_eq!(merged.private.join(" "), private);
            assert_eq!(json!(host.saved).to_string().contains("hush"), public.contains("a_token"));
        }
    }
}

#[test]
fn a_value_from_salt_is_whole_or_stays_with_the_master() {
    let secret = json!({"z": 1, "db": {"password": "hush"}});
    let items = |value: &Value, public| json!({"function": "grains.items", "value": value, "public": public});
    let functions = json!({"kept": items(&secret, false), "forced": items(&secret, true), "plain": items(&json!({"z": 1, "a": 2}), false)});
    let mut host = host(json!({}));
    import(&mut host, json!({"version": 2, "complete": true, "functions": functions}));
    let expected = json!({"forced": secret, "kept": "Restricted", "plain": {"z": 1, "a": 2}});
    assert_eq!(published(&restarted(&host, native("first", "6.1"))).to_string(), expected.to_string());

    let refusals = import(
        &mut host,
        json!({"version": 2, "has_master": false, "functions": {"f": items(&secret, false)}}),
    );
    assert!(refusals[0].contains("add '!f' to consul_mine:master_only"), "{refusals:?}");
    import(&mut host, json!({"functions": {"given": items(&secret, false)}}));
    assert_eq!(published(&host)["given"], json!({"z": 1, "db": {}}));
}

#[test]
fn a_value_that_json_has_changed_says_so_until_it_is_replaced() {
    let mut host = host(json!({}));
    import(
        &mut host,
        json!({"version": 2, "complete": true, "functions": {"f": {"value": 1, "inexact": true}}}),
    );
    assert_eq!(json!(host.desired().inexact), json!(["f"]));
    import(
        &mut host,
        json!({"version": 2, "functions": {"f": {"value": 2}, "g": {"value": 1, "inexact": true}}}),
    );
    assert_eq!(json!(host.desired().inexact), json!(["g"]));
}

#[test]
fn a_grain_that_the_minion_makes_public_is_so_for_the_agents_own_calls() {
    let mut host = host(json!({"mine_functions": {"grains.get": ["num_tokens"]}}));
    edit(&mut host, 1, json!({"grains": {"num_tokens": 16}, "consul_mine": {"public_grains": "num_tokens"}}));
    run(&mut host, Instant::now(), |_| Ok(json!(16)));
    assert_eq!(published(&host), json!({"grains.get": 16}));
}

#[test]
fn a_broken_config_file_leaves_a_listed_grain_public() {
    const BROKEN: &str = "[ERROR] Error parsing configuration file: /etc/salt/minion.d/mine.conf - why";
    let (mut host, grains) = (host(json!({})), json!({"num_tokens": 16}));
    edit(&mut host, 1, json!({"grains": grains, "consul_mine": {"public_grains": "num_tokens"}}));
    answer(&mut host, 2, json!({"grains": grains}), BROKEN).unwrap();
    assert_eq!(grain(&host, "num_tokens"), 16);
}

#[test]
fn the_built_in_grain_of_the_option_append_domain_is_public() {
    let mut host = host(json!({}));
    edit(&mut host, 1, json!({"grains": {"append_domain": "example.com"}}));
    assert_eq!(grain(&host, "append_domain"), "example.com");
}
