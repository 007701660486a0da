//! What every command starts from.

use std::time::Duration;

use consul_mine_cli::{ConnectionFlags, Failure};
use consul_mine_client::Client;
use consul_mine_read::{Found, Mine, Query};

use super::config::{self, Config};
use super::flags::Common;
use super::messages::read_failure;

pub struct Context {
    pub mine: Mine,
    pub common: Common,
    pub config: Config,
}

impl Context {
    pub fn new(common: Common, connection: &ConnectionFlags) -> Result<Self, Failure> {
        let config = config::load(common.config.as_deref(), common.nodegroups.as_deref())?;
        if common.timeout.is_zero() {
            return Err(Failure::usage("--timeout has to be longer than zero"));
        }
        // A little more than the whole read gets, so that it is the read's limit which is reported.
        let deadline = common.timeout + Duration::from_secs(1);
        let client =
            Client::new(&connection.settings(&config.consul)?, deadline)?.allowing_stale(common.stale);
        let mut mine = Mine::new(client, connection.prefix(config.prefix.as_ref()), common.timeout);
        mine.datacenters = common.datacenter.as_ref().unwrap_or(&config.datacenter).clone();
        mine.allow_partial = common.allow_partial.unwrap_or(config.allow_partial);
        Ok(Self { mine, common, config })
    }

    pub async fn read(&self, query: &Query) -> Result<Found, Failure> {
        self.mine.read(query).await.map_err(read_failure)
    }
}
