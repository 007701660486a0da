//! Where a config says to publish.

use consul_mine_cli::{ConnectionFlags, Failure};
use consul_mine_client::{Client, Settings};
use consul_mine_layout::Prefix;
use consul_mine_publish::Identity;

use super::signals::Ending;
use crate::collect::grains::machine_id;
use crate::config::{Config, REQUEST_DEADLINE};
use crate::host::Host;

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub settings: Settings,
    prefix: Prefix,
    machine: String,
}

pub struct Destination {
    pub connection: Connection,
    pub identity: Identity,
}

impl Connection {
    /// This reads the token file and the certificates, so it may block.
    pub fn new(config: &Config, flags: &ConnectionFlags) -> Result<Self, Failure> {
        let settings = flags.quiet_settings(&config.consul)?;
        Ok(Self {
            client: Client::new(&settings, REQUEST_DEADLINE)?,
            settings,
            prefix: flags.prefix(config.prefix.as_ref()),
            machine: machine_id().unwrap_or_default(),
        })
    }

    /// Certificates may have been renewed under the same names.
    pub fn has_certificates(&self) -> bool {
        self.settings.ca_file.is_some()
            || self.settings.ca_path.is_some()
            || self.settings.client_cert.is_some()
    }
}

impl Destination {
    pub fn new(connection: Connection, host: &Host) -> Self {
        let identity = Identity {
            prefix: connection.prefix.clone(),
            id: host.id().clone(),
            ttl: host.config().ttl,
            node: host.config().session_node.clone(),
            machine: connection.machine.clone(),
        };
        Self { connection, identity }
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.identity == other.identity && self.connection.settings == other.connection.settings
    }

    /// How the publisher has to leave this destination for `next`.
    pub fn ending_for(&self, next: &Self) -> Ending {
        let has_same_keys =
            self.identity.id == next.identity.id && self.identity.prefix == next.identity.prefix;
        if has_same_keys { Ending::Stay } else { Ending::Withdraw }
    }
}
