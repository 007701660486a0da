//! Follows a query, and decides what it shows.

mod datacenter;
mod evidence;
mod follow;
pub mod gate;
mod history;
mod pace;
mod plan;
pub mod settle;
pub mod strict;
mod waits;

pub use follow::{Follower, Update};
pub use history::Loss;
