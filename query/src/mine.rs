//! The mine that the flags point at, read within the time that they allow.

use std::time::Duration;

use consul_mine_cli::{ConnectionFlags, Failure, Kind, format_duration};
use consul_mine_client::{Backoff, Client, Error};
use consul_mine_layout::Prefix;
use consul_mine_target::Target;
use tokio::time::{sleep, timeout};

use crate::args::Common;
use crate::config::Config;
use crate::read::{self, Found, ReadError, Want};

/// About a second's worth.
const UNKNOWN_TOKEN_RETRIES: u32 = 3;

pub struct Mine {
    pub client: Client,
    pub prefix: Prefix,
    pub timeout: Duration,
}

impl Mine {
    pub fn new(config: &Config, connection: &ConnectionFlags, common: &Common) -> Result<Self, Failure> {
        if common.timeout.is_zero() {
            return Err(Failure::usage("--timeout has to be longer than zero"));
        }
        // A little more than the whole read gets, so that it is the read's limit which is reported.
        let deadline = common.timeout + Duration::from_secs(1);
        let client =
            Client::new(&connection.settings(&config.consul)?, deadline)?.allowing_stale(common.stale);
        Ok(Self { client, prefix: connection.prefix(config.prefix.as_ref()), timeout: common.timeout })
    }

    pub async fn read(&self, target: &Target, want: &Want) -> Result<Found, Failure> {
        let mut found = self.patiently(|| read::read(&self.client, &self.prefix, target, want)).await?;
        found.warnings.extend(self.stale_warning());
        Ok(found)
    }

    fn stale_warning(&self) -> Option<String> {
        let age = self.client.take_staleness()?;
        Some(format!("this answer is stale: the Consul server last heard from a leader {age:.1?} ago"))
    }

    /// Tries again through an election or a rate limit, until the time is up.
    pub async fn patiently<T, F: Future<Output = Result<T, ReadError>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let mut last_error = None;
        let tries = async {
            let mut backoff = Backoff::new(Duration::from_secs(2));
            let mut unknown_token_tries = 0..UNKNOWN_TOKEN_RETRIES;
            loop {
                match attempt().await {
                    Err(ReadError::Consul(error))
                        if error.is_unknown_token() && unknown_token_tries.next().is_some() =>
                    {
                        last_error = Some(error);
                    }
                    Err(ReadError::Consul(error @ Error::Unavailable { .. })) => last_error = Some(error),
                    Err(ReadError::Consul(error)) => return Err(error.into()),
                    Err(ReadError::Runaway(error)) => return Err(Failure::usage(error)),
                    Ok(answer) => return Ok(answer),
                }
                sleep(backoff.next(fastrand::f64())).await;
            }
        };
        let outcome = timeout(self.timeout, tries).await;
        outcome.unwrap_or_else(|_| {
            let (address, limit) = (self.client.address(), format_duration(self.timeout));
            let late = format!("Consul at {address} did not answer within {limit}. Check that it has a leader, or raise --timeout");
            Err(last_error.map_or(Failure::new(Kind::Unavailable, late), Failure::from))
        })
    }
}
