//! Where Consul is, and how to prove who we are.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::header::{HeaderMap, HeaderValue};
use serde::Deserialize;

use crate::{Secret, SetupError};

/// One layer of settings: flags, the environment, or the `consul:` section of a config file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub address: Option<String>,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    /// Counts when no token is given. It need not exist yet.
    #[serde(skip)]
    pub fallback_token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// A folder of CA files. `ca_file` wins, as it does for `consul`.
    pub ca_path: Option<PathBuf>,
    pub client_cert: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
    pub tls_server_name: Option<String>,
    /// `user:password`, for a proxy in front of Consul.
    pub http_auth: Option<Secret>,
    /// Of Consul Enterprise. No variable sets these two, since an inherited one would move the mine.
    pub namespace: Option<String>,
    pub partition: Option<String>,
    /// `CONSUL_HTTP_SSL`. A config file says `https://` instead.
    #[serde(skip)]
    pub ssl: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Unix(PathBuf),
    Url(reqwest::Url),
}

impl Settings {
    /// Reads Consul's own variables. An empty one counts as unset, as it does for `consul`.
    pub fn from_env() -> Result<Self, SetupError> {
        let ssl = match var("CONSUL_HTTP_SSL").map(|value| value.to_lowercase()).as_deref() {
            Some("1" | "t" | "true") => true,
            Some("0" | "f" | "false") | None => false,
            Some(other) => {
                return Err(SetupError(format!("CONSUL_HTTP_SSL is `{other}`; use true or false")));
            }
        };
        Ok(Self {
            address: var("CONSUL_HTTP_ADDR"),
            token: var("CONSUL_HTTP_TOKEN").map(Secret::from),
            token_file: var("CONSUL_HTTP_TOKEN_FILE").map(PathBuf::from),
            fallback_token_file: None,
            ca_file: var("CONSUL_CACERT").map(PathBuf::from),
            client_cert: var("CONSUL_CLIENT_CERT").map(PathBuf::from),
            client_key: var("CONSUL_CLIENT_KEY").map(PathBuf::from),
            tls_server_name: var("CONSUL_TLS_SERVER_NAME"),
            ca_path: var("CONSUL_CAPATH").map(PathBuf::from),
            http_auth: var("CONSUL_HTTP_AUTH").map(Secret::from),
            namespace: None,
            partition: None,
            ssl,
        })
    }

    /// A warning for each of Consul's variables that is set, and that these settings do not follow.
    pub fn ignored_variables(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if var("CONSUL_HTTP_SSL_VERIFY")
            .is_some_and(|value| !["1", "t", "true"].contains(&&*value.to_lowercase()))
        {
            warnings.push(
                "CONSUL_HTTP_SSL_VERIFY is ignored: certificates are always verified. Name your CA in CONSUL_CACERT".into(),
            );
        }
        for (name, key, setting) in [
            ("CONSUL_NAMESPACE", "namespace", &self.namespace),
            ("CONSUL_PARTITION", "partition", &self.partition),
        ] {
            if var(name).is_some_and(|value| Some(&value) != setting.as_ref()) {
                warnings.push(format!("{name} is ignored, since it would move the mine. To use it, set `{key}` under `consul:` in the config"));
            }
        }
        warnings
    }

    /// What every request carries, beside the token.
    pub(crate) fn headers(&self) -> Result<HeaderMap, SetupError> {
        let basic = self.http_auth.as_ref().map(|Secret(auth)| {
            let (user, password) = auth.split_once(':').unwrap_or((auth, ""));
            format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
        });
        let mut headers = HeaderMap::new();
        for (name, value) in [
            ("authorization", &basic),
            ("x-consul-namespace", &self.namespace),
            ("x-consul-partition", &self.partition),
        ] {
            let Some(value) = value else { continue };
            let mut value = HeaderValue::from_str(value)
                .map_err(|_| SetupError("a namespace or partition is a name in printable ASCII".into()))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(headers)
    }

    /// Fills the gaps from a lower layer. A token and a token file count as one setting.
    pub fn over(self, lower: Self) -> Self {
        let has_token = self.token.is_some() || self.token_file.is_some();
        let (token, token_file) =
            if has_token { (self.token, self.token_file) } else { (lower.token, lower.token_file) };
        Self {
            address: self.address.or(lower.address),
            token,
            token_file,
            fallback_token_file: self.fallback_token_file.or(lower.fallback_token_file),
            ca_file: self.ca_file.or(lower.ca_file),
            ca_path: self.ca_path.or(lower.ca_path),
            http_auth: self.http_auth.or(lower.http_auth),
            namespace: self.namespace.or(lower.namespace),
            partition: self.partition.or(lower.partition),
            client_cert: self.client_cert.or(lower.client_cert),
            client_key: self.client_key.or(lower.client_key),
            tls_server_name: self.tls_server_name.or(lower.tls_server_name),
            ssl: self.ssl || lower.ssl,
        }
    }

    pub(crate) fn parse_address(&self) -> Result<Address, SetupError> {
        let text = self.address.as_deref().unwrap_or("127.0.0.1:8500").trim();
        if let Some(path) = text.strip_prefix("unix://") {
            return Ok(Address::Unix(path.into()));
        }
        if text.contains(['@', '?', '#']) {
            // Not shown, since what it holds is likely a password or a token.
            return Err(SetupError("the Consul address may hold no user, query or fragment".into()));
        }
        let bad = |cause: &str| SetupError(format!("bad Consul address `{text}`: {cause}"));
        let (scheme, rest) = match text.split_once("://").unwrap_or(("http", text)) {
            ("http", rest) if !self.ssl => ("http", rest),
            ("http" | "https", rest) => ("https", rest),
            _ => return Err(bad("use http://, https:// or unix://")),
        };
        reqwest::Url::parse(&format!("{scheme}://{rest}"))
            .map(Address::Url)
            .map_err(|error| bad(&error.to_string()))
    }
}

fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(text: &str, ssl: bool) -> Result<Address, SetupError> {
        Settings { address: Some(text.into()), ssl, ..Settings::default() }.parse_address()
    }

    #[test]
    fn reads_addresses_as_consul_does() {
        let url = |text: &str| Ok(Address::Url(text.parse().unwrap()));
        assert_eq!(address("consul:8500", false), url("http://consul:8500"));
        assert_eq!(address("[::1]:8501", true), url("https://[::1]:8501"));
        assert_eq!(address("unix:///run/c.sock", false), Ok(Address::Unix("/run/c.sock".into())));
        assert!(address("ftp://consul", false).is_err());
        assert!(!address("http://me:hunter2@consul", false).unwrap_err().to_string().contains("hunter2"));
    }

    #[test]
    fn a_higher_token_beats_a_lower_token_file() {
        let higher = Settings { token: Some("t".to_owned().into()), ..Settings::default() };
        let lower = Settings { token_file: Some("f".into()), ..Settings::default() };
        assert_eq!(higher.clone().over(lower), higher);
    }
}
