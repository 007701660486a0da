//! A host is whole or absent, however many functions it has and however large its change.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use consul_mine_layout::{Column, Partial};
use consul_mine_publish::{Desired, Function};
use consul_mine_testkit::Weather;
use serde_json::{Value, json};

use crate::host::{Host, LARGE, TTL, drained, name, number, remember};
use crate::promises::{self, Values};
use crate::{SECOND, simulate};

const FUNCTIONS: usize = 40;

/// Gives the host a role, and that role as the value of each of its functions.
fn take_role(host: &mut Host, role: u64) {
    let tags = Vec::from_iter((0..host.rng.u64(..40)).map(|tag| tag + role));
    let mut next = Desired::new(json!({"role": role, "tags": tags}).as_object().unwrap(), &[]).unwrap();
    let large = host.rng.usize(..FUNCTIONS * 4);
    let function = |n| Function::from(number(role, if n == large { LARGE } else { 0 }));
    next.functions = (0..FUNCTIONS).map(|n| (name(&format!("f{n}")), function(n))).collect();
    next.remember = host.desired().remember;
    host.edit(|desired| *desired = next);
}

fn is_whole(values: &Values) -> bool {
    let role = |(column, bytes): (&Column, &[u8])| {
        let value: Value = serde_json::from_slice(promises::without_padding(bytes)).unwrap();
        if *column == Column::Grains { value["role"].as_u64() } else { value.as_u64() }
    };
    let roles: BTreeSet<_> = values.iter().map(|(column, bytes)| role((column, bytes))).collect();
    values.is_empty() || (values.len() == FUNCTIONS + 1 && roles.len() == 1)
}

#[test]
fn keys_that_are_not_whole_say_so() {
    let seen = Rc::new(Cell::new((false, false)));
    simulate(0..18, |consul, seed| {
        let seen = seen.clone();
        async move {
            consul.world().observers.push(Box::new(move |keys| {
                let Some((_, host)) = promises::by_host(keys).pop_first() else { return Ok(()) };
                let (partial, (joining, changing)) = (host.record().and_then(|it| it.partial), seen.get());
                seen.set((
                    joining || partial == Some(Partial::Joining),
                    changing || partial == Some(Partial::Changing),
                ));
                let are_live_right = match partial {
                    Some(_) => host.live.contains_key(&Column::Unindexed),
                    None => is_whole(&host.served()),
                };
                let are_copies_right =
                    host.manifest().is_some_and(|it| it.partial) || is_whole(&host.copied());
                if are_live_right && are_copies_right { Ok(()) } else { Err("a part looks whole".into()) }
            }));
            let mut host = Host::new(&consul, "web1", seed, remember(seed));
            take_role(&mut host, 0);
            host.start();
            for role in 1..8 {
                consul.set_weather(if host.rng.bool() { Weather::Stormy } else { Weather::Calm });
                match host.rng.u8(..5) {
                    0 => consul.world().end_sessions(|_, session| session.ttl == TTL),
                    1 => host.edit(|desired| desired.out = drained()),
                    _ => take_role(&mut host, role),
                }
                consul.pass(0..600).await;
            }
            consul.set_weather(Weather::Calm);
            tokio::time::sleep(SECOND * 10).await;
            let keys = consul.world().data.keys.clone();
            let (_, last) = promises::by_host(&keys).pop_first().unwrap();
            assert!(last.record().unwrap().partial.is_none() && !last.manifest().unwrap().partial);
            assert!(!last.live.contains_key(&Column::Unindexed));
        }
    });
    assert_eq!(seen.get(), (true, true), "the stories were too tame");
}
