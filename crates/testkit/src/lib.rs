//! A Consul in memory, with the faults that a real one cannot be made to show on cue.
//!
//! [`World`] is what it holds, and [`Consul`] is the way there: it answers [`consul_mine_client::Kv`] at once,
//! or through a network with [`Weather`].

mod consul;
mod transaction;
mod world;

pub use consul::Consul;
pub use world::{Data, Keys, Observer, Session, Weather, World};
