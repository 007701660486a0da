//! Keepers on a Consul in memory, with a clock that the test moves.

mod forgetting;
mod holds;
mod hosts;
mod retiring;
mod seeded;
mod states;

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use consul_mine_layout::{HostId, Prefix};
use consul_mine_target::{Kind, Nodegroups, Target};
use consul_mine_testkit::Consul;
use hosts::Hosts;

use crate::{Event, Keeper, Now, Rules};

const DAY: u64 = 24 * 3600;
/// The date at the steady clock's zero.
const START: u64 = 1_700_000_000;

fn keeper(forget_after: Option<u64>, keep: Option<&str>) -> Keeper {
    let keep =
        keep.map(|text| Arc::new(Target::parse(Kind::Compound, text, &Nodegroups::default()).unwrap()));
    Keeper::new(Prefix::default(), Rules { forget_after: forget_after.map(Duration::from_secs), keep })
}

fn fleet(ids: &[&str]) -> Consul {
    let consul = Consul::default();
    ids.iter().for_each(|id| consul.start(id));
    consul
}

fn id(text: &str) -> HostId {
    text.parse().unwrap()
}

fn at(seconds: u64) -> Now {
    Now { unix: START + seconds, steady: seconds }
}

/// A round at each of the times. Returns all that happened, and when by the steady clock.
async fn rounds(keeper: &mut Keeper, consul: &Consul, times: impl Iterator<Item = Now>) -> Vec<(u64, Event)> {
    let mut events = Vec::new();
    for now in times {
        keeper.round(consul, now).await.unwrap();
        events.extend(keeper.events().iter().map(|event| (now.steady, event.clone())));
    }
    events
}

/// A round every five seconds. Returns what the keeper did, without the changes of state that it saw.
async fn run(keeper: &mut Keeper, consul: &Consul, seconds: Range<u64>) -> Vec<(u64, Event)> {
    deeds(rounds(keeper, consul, seconds.step_by(5).map(at)).await)
}

fn deeds(mut events: Vec<(u64, Event)>) -> Vec<(u64, Event)> {
    events.retain(|(_, event)| !matches!(event, Event::Changed(_)));
    events
}

/// Acts just before the request with this number, counted from now. The result says whether it has.
fn before_request(consul: &Consul, number: u64, act: impl Fn(&Consul) + 'static) -> Rc<Cell<bool>> {
    let (has_acted, number) = (Rc::new(Cell::new(false)), consul.world().requests + number);
    let result = has_acted.clone();
    consul.before_each_request(move |consul| {
        if consul.world().requests == number {
            act(consul);
            has_acted.set(true);
        }
    });
    result
}
