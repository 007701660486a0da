//! `forget` and `evict`.

use consul_mine_layout::{HostRecord, Remember, State};

use super::*;
use crate::{Evicted, Forgotten, evict, evictions, forget, lift};

#[tokio::test]
async fn forget_erases_only_what_no_live_host_uses() {
    let consul = fleet(&["up", "down", "corrupt", "orphan", "downgraded", "odd"]);
    consul.edit_manifest("odd", |manifest| manifest.hints.push("x".repeat(524_000)));
    ["down", "corrupt", "orphan", "odd"].iter().for_each(|id| consul.kill(id));
    consul.put("manifests/corrupt", b"{");
    consul.delete("manifests/orphan");
    consul.start_bare("downgraded");
    consul.put("evicted/evicted", b"");
    let expected = [
        (id("up"), Forgotten::Refused(State::Up)),
        (id("down"), Forgotten::Erased),
        (id("corrupt"), Forgotten::Erased),
        (id("odd"), Forgotten::Erased),
        (id("orphan"), Forgotten::Swept),
        (id("downgraded"), Forgotten::Swept),
        (id("evicted"), Forgotten::Refused(State::Evicted)),
        (id("typo"), Forgotten::Unknown),
    ];
    let ids = expected.iter().map(|(id, _)| id.clone()).collect();
    assert_eq!(forget(&consul, &Prefix::default(), &ids).await.unwrap(), expected.into());
    assert!(consul.has("mine/hosts/downgraded") && consul.has("mine/evicted/evicted"));
    let data = consul.world().data.clone();
    assert_eq!(data.keys.len(), fleet(&["up"]).keys_of("up").len() + 2);
    assert_eq!(Vec::from_iter(data.nodes), ["consul-mine.downgraded", "consul-mine.up"]);
}

#[tokio::test(start_paused = true)]
async fn evict_leaves_only_a_mark_however_the_host_is_remembered() {
    let (consul, prefix, ids) = (Consul::default(), Prefix::default(), [id("a")].into());
    for remember in [Remember::Never, Remember::TwoDays, Remember::Always] {
        consul.start_with("a", remember, 70);
        consul.edit_manifest("a", |manifest| manifest.hints.push("x".repeat(524_000)));
        for outcome in [Evicted::Now, Evicted::Already] {
            assert_eq!(evict(&consul, &prefix, &ids, START).await.unwrap(), [(id("a"), outcome)].into());
            assert_eq!(consul.keys_of("a"), ["evicted/a"]);
        }
        assert!(consul.world().data.sessions.is_empty());
        assert_eq!(evictions(&consul, &prefix).await.unwrap(), ids);
        assert_eq!(lift(&consul, &prefix, &ids).await.unwrap(), [id("a")]);
        assert_eq!(consul.keys_of("a"), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn evict_does_not_end_another_hosts_session_that_a_record_names() {
    let consul = Consul::default();
    let session = consul.start_bare("neighbour");
    consul.world().put("mine/hosts/odd", &HostRecord::default().to_bytes(), Some(&session));
    let outcomes = evict(&consul, &Prefix::default(), &[id("odd")].into(), START).await.unwrap();
    assert_eq!(outcomes[&id("odd")], Evicted::StillPublishing);
    assert!(consul.has("mine/hosts/neighbour"));
}
