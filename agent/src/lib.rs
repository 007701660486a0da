//! Publish a host's grains and mine data to Consul, for as long as it lives.
