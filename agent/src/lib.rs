//! Publish a host's grains and mine data to Consul, for as long as it lives.

pub mod collect;
pub mod config;
pub mod publish;
