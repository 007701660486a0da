//! The health of a service, as the local Consul client sees it.

use reqwest::{Method, StatusCode};

use crate::{Client, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// Also for a service with no checks.
    Passing,
    Warning,
    /// Or in maintenance.
    Critical,
    /// The client has no service of this name.
    Unknown,
}

impl Client {
    /// The worst state among the checks of the service and of its node.
    pub async fn service_health(&self, name: &str) -> Result<Health, Error> {
        let request = self.request(Method::GET, &format!("agent/health/service/name/{name}?format=text"));
        // This endpoint states health by the codes that elsewhere mean a rate limit or an outage. Only the text
        // tells them apart.
        match self.send(request, &format!("reading the service {name}")).await {
            Ok(reply) if reply.is(StatusCode::OK) => Ok(Health::Passing),
            Ok(_) => Ok(Health::Unknown),
            Err(Error::Unavailable { text, .. }) if text == "warning" => Ok(Health::Warning),
            Err(Error::Unavailable { text, .. }) if text == "critical" || text == "maintenance" => {
                Ok(Health::Critical)
            }
            Err(error) => Err(error),
        }
    }
}
