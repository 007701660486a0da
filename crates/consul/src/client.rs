//! One request to Consul, and what its status means.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::sleep;

use crate::error::{CONNECTION_CUT, NO_TOKEN, RPC_RATE_LIMIT, TLS_FAILED};
use crate::settings::Address;
use crate::token::Token;
use crate::wire::Tenancy;
use crate::{Backoff, Error, OpError, Settings, SetupError, tls};

/// Consul resets connections past 200 from one address.
const MAX_IN_FLIGHT: usize = 64;
/// A NAT may drop an idle connection in silence, and a request on it would then look like an outage.
const MAX_IDLE: Duration = Duration::from_secs(20);
const MAX_ERROR_CHARS: usize = 300;
pub(crate) const READS_A_PART: &str = "it may read only a part";

/// Cheap to clone. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    shared: Arc<Shared>,
    deadline: Duration,
    max_staleness: Option<Duration>,
    /// Where requests go. `None` for the datacenter of the agent.
    datacenter: Option<Arc<str>>,
    staleness_ms: Arc<AtomicU64>,
    in_flight: Arc<Semaphore>,
    closes_connections: bool,
    /// How often a request that a rate limit turned away is sent again.
    resends: u32,
}

#[derive(Debug)]
struct Shared {
    http: reqwest::Client,
    base_url: String,
    /// As shown to people.
    address: String,
    token: Token,
    tenancy: Tenancy,
    tls_files: tls::Files,
}

/// A reply with a status of 200, 404 or 409, whose body is still to be read.
pub(crate) struct Reply<'a> {
    pub response: Response,
    client: &'a Client,
    _turn: Option<SemaphorePermit<'a>>,
}

impl Client {
    /// Each request has `deadline` to finish.
    pub fn new(settings: &Settings, deadline: Duration) -> Result<Self, SetupError> {
        let builder = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(settings.headers()?)
            .pool_max_idle_per_host(MAX_IN_FLIGHT)
            .pool_idle_timeout(MAX_IDLE);
        let (builder, base_url, address) = match settings.parse_address()? {
            Address::Unix(path) => {
                let address = format!("unix://{}", path.display());
                (builder.no_proxy().unix_socket(path), "http://localhost".to_owned(), address)
            }
            Address::Url(url) => {
                let is_direct = is_loopback(&url);
                let builder = if is_direct { builder.no_proxy() } else { builder };
                let (builder, base_url) = tls::ask_for_name(settings, &url, is_direct, builder)?;
                let text = |url: &Url| url.as_str().trim_end_matches('/').to_owned();
                (builder, text(&base_url), text(&url))
            }
        };
        let http = builder
            .tls_backend_preconfigured(tls::config(settings, base_url.starts_with("https:"))?)
            .build()
            .map_err(|error| SetupError(format!("cannot set up HTTP: {}", root_cause(&error))))?;
        let (token, in_flight) =
            (Token::within(settings, deadline)?, Arc::new(Semaphore::new(MAX_IN_FLIGHT)));
        let tenancy =
            Tenancy { namespace: settings.namespace.clone(), partition: settings.partition.clone() };
        let shared = Shared { http, base_url, address, token, tenancy, tls_files: tls::Files::of(settings) };
        Ok(Self {
            shared: Arc::new(shared),
            deadline,
            max_staleness: None,
            datacenter: None,
            staleness_ms: Arc::default(),
            in_flight,
            closes_connections: false,
            resends: 0,
        })
    }

    /// Lets any server answer reads, if it has heard from a leader within `limit`.
    pub fn allowing_stale(self, limit: Option<Duration>) -> Self {
        Self { max_staleness: limit, ..self }
    }

    /// A client whose requests go to another datacenter. It cannot create a session there.
    pub fn in_datacenter(&self, name: &str) -> Self {
        Self { datacenter: Some(name.into()), staleness_ms: Arc::default(), ..self.clone() }
    }

    /// A client that, with its clones, has at most `count` requests in flight beside its blocking queries.
    pub fn with_requests_at_once(&self, count: usize) -> Self {
        Self { in_flight: Arc::new(Semaphore::new(count)), ..self.clone() }
    }

    /// A client that closes each connection after its request, also an idle one that it has taken over.
    pub fn closing_connections(&self) -> Self {
        Self { closes_connections: true, ..self.clone() }
    }

    /// A client that backs off for some seconds at a rate limit. A read of many requests might never get through
    /// one if it started over each time.
    pub fn resending_when_limited(&self) -> Self {
        Self { resends: 5, ..self.clone() }
    }

    pub fn datacenter(&self) -> Option<&str> {
        self.datacenter.as_deref()
    }

    pub fn allows_stale(&self) -> bool {
        self.max_staleness.is_some()
    }

    /// How far behind the leader the oldest read was since the last call, if any was out of touch.
    pub fn take_staleness(&self) -> Option<Duration> {
        Some(self.staleness_ms.swap(0, Ordering::Relaxed)).filter(|ms| *ms > 0).map(Duration::from_millis)
    }

    /// Whether Consul is on this machine, so that its limit on connections is not shared with other hosts.
    pub fn is_local(&self) -> bool {
        Url::parse(&self.shared.base_url).is_ok_and(|url| is_loopback(&url))
    }

    pub fn address(&self) -> &str {
        &self.shared.address
    }

    pub(crate) fn tenancy(&self) -> &Tenancy {
        &self.shared.tenancy
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.deadline
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let separator = if path.contains('?') { '&' } else { '?' };
        let datacenter = self.datacenter().map(|name| format!("{separator}dc={name}")).unwrap_or_default();
        let is_put = method == Method::PUT;
        let mut request =
            self.shared.http.request(method, format!("{}/v1/{path}{datacenter}", self.shared.base_url));
        // Some proxies refuse a PUT without it.
        if is_put {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        if self.closes_connections {
            request = request.header("Connection", "close");
        }
        match self.shared.token.current() {
            Some(token) => request.header("X-Consul-Token", token),
            None => request,
        }
        .timeout(self.deadline)
    }

    /// Consul's default mode will not do: in it, a server that has just restarted and won an election answers
    /// before it has applied its log, and so from a KV store that is old or empty.
    pub(crate) fn read_request(&self, method: Method, path: &str) -> RequestBuilder {
        let separator = if path.contains('?') { '&' } else { '?' };
        let mode = if self.allows_stale() { "stale" } else { "consistent" };
        self.request(method, &format!("{path}{separator}{mode}"))
    }

    pub fn has_token(&self) -> bool {
        self.shared.token.current().is_some()
    }

    /// Whether Consul checks tokens at all. Asked for the caller's token, one that does not says so.
    pub async fn has_acls(&self) -> Result<bool, Error> {
        match self.send(self.request(Method::GET, "acl/token/self"), "reading the token").await {
            Err(Error::Denied { text, .. }) => Ok(!text.contains("ACL support disabled")),
            other => other.map(|_| true),
        }
    }

    /// `what` names the thing asked for, should the token be denied.
    pub(crate) async fn send(&self, request: RequestBuilder, what: &str) -> Result<Reply<'_>, Error> {
        self.send_with(self.in_flight.acquire().await.ok(), request, what).await
    }

    /// Like [`Self::send`], where the part of a listing that the token may read will do.
    pub(crate) async fn send_for_part(
        &self,
        request: RequestBuilder,
        what: &str,
    ) -> Result<Reply<'_>, Error> {
        self.exchange(self.in_flight.acquire().await.ok(), request, what).await
    }

    /// A blocking query goes with no `turn`, which it would keep from the other requests for its whole wait.
    pub(crate) async fn send_with<'a>(
        &'a self,
        turn: Option<SemaphorePermit<'a>>,
        request: RequestBuilder,
        what: &str,
    ) -> Result<Reply<'a>, Error> {
        let reply = self.exchange(turn, request, what).await?;
        match reply.header("X-Consul-Results-Filtered-By-ACLs") {
            Some("true") => Err(self.denied(what, READS_A_PART)),
            _ => Ok(reply),
        }
    }

    async fn exchange<'a>(
        &'a self,
        turn: Option<SemaphorePermit<'a>>,
        request: RequestBuilder,
        what: &str,
    ) -> Result<Reply<'a>, Error> {
        let mut backoff = Backoff::new(Duration::from_secs(1));
        for copy in (0..self.resends).map_while(|_| request.try_clone()) {
            match self.send_once(copy, what).await {
                Err(error) if error.is_rate_limited() => sleep(backoff.next(1.0)).await,
                outcome => return outcome.map(|reply| Reply { _turn: turn, ..reply }),
            }
        }
        self.send_once(request, what).await.map(|reply| Reply { _turn: turn, ..reply })
    }

    async fn send_once(&self, request: RequestBuilder, what: &str) -> Result<Reply<'_>, Error> {
        let response = request.send().await.map_err(|error| self.unreachable(&error))?;
        let reply = Reply { response, client: self, _turn: None };
        Err(match reply.response.status() {
            StatusCode::OK | StatusCode::NOT_FOUND | StatusCode::CONFLICT => return Ok(reply),
            StatusCode::FORBIDDEN | StatusCode::UNAUTHORIZED => self.denied(what, &reply.error_text().await),
            StatusCode::PAYLOAD_TOO_LARGE => Error::TooLarge(reply.error_text().await),
            status @ StatusCode::TOO_MANY_REQUESTS => {
                let text = Some(reply.error_text().await).filter(|text| !text.is_empty());
                Error::Unavailable { status: status.as_u16(), text: text.unwrap_or(RPC_RATE_LIMIT.into()) }
            }
            status if status.is_server_error() => {
                Error::Unavailable { status: status.as_u16(), text: reply.error_text().await }
            }
            status if status.is_redirection() => {
                self.not_consul(format!("HTTP {status}, and redirects are not followed"))
            }
            status => self.not_consul(format!("HTTP {status}: {}", reply.error_text().await)),
        })
    }

    /// Consul does not enforce a limit on staleness itself.
    pub(crate) fn check_staleness(&self, reply: &Reply) -> Result<(), Error> {
        let Some(limit) = self.max_staleness else { return Ok(()) };
        let ms = reply.ms_since_leader()?;
        let age = Duration::from_millis(ms);
        if age > limit {
            return Err(Error::TooStale { age, limit });
        }
        if !reply.knows_leader() || age > Duration::from_secs(1) {
            self.staleness_ms.fetch_max(ms.max(1), Ordering::Relaxed);
        }
        Ok(())
    }

    pub(crate) fn unreachable(&self, error: &reqwest::Error) -> Error {
        let cause = if error.is_timeout() {
            "it did not answer in time".into()
        } else if let Some(error) = causes(error).find_map(|cause| cause.downcast_ref()) {
            format!("{TLS_FAILED}: {}", self.shared.tls_files.explain(error))
        } else if is_cut(error) {
            format!("{}. {CONNECTION_CUT}", root_cause(error))
        } else {
            root_cause(error)
        };
        Error::Unreachable { address: self.address().to_owned(), cause }
    }

    pub(crate) fn denied(&self, what: &str, text: &str) -> Error {
        let text = self.shared.token.redact(text);
        let text = if self.shared.token.current().is_some() { text } else { format!("{NO_TOKEN} ({text})") };
        Error::Denied { what: what.to_owned(), text }
    }

    pub(crate) fn not_consul(&self, cause: impl Display) -> Error {
        Error::NotConsul {
            address: self.address().to_owned(),
            cause: self.shared.token.redact(&cause.to_string()),
        }
    }
}

impl Reply<'_> {
    pub fn is(&self, status: StatusCode) -> bool {
        self.response.status() == status
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    pub fn number(&self, header: &str) -> Result<u64, Error> {
        let number = self.header(header).and_then(|text| text.parse().ok());
        number.ok_or_else(|| {
            self.client.not_consul(format!("HTTP {} with no {header}", self.response.status()))
        })
    }

    pub fn knows_leader(&self) -> bool {
        self.header("X-Consul-KnownLeader") == Some("true")
    }

    /// How long ago the server that answered heard from its leader. The leader itself gives 0.
    pub fn ms_since_leader(&self) -> Result<u64, Error> {
        self.number("X-Consul-LastContact")
    }

    pub async fn json<T: DeserializeOwned>(self) -> Result<T, Error> {
        let status = self.response.status();
        let body = self.response.bytes().await.map_err(|error| self.client.unreachable(&error))?;
        serde_json::from_slice(&body)
            .map_err(|error| self.client.not_consul(format!("HTTP {status}: {error}")))
    }

    /// Why each operation failed, from a 409 to a transaction.
    pub async fn rolled_back(self) -> Result<Vec<OpError>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct RolledBack {
            errors: Vec<OpError>,
        }
        Ok(self.json::<RolledBack>().await?.errors)
    }

    pub async fn error_text(mut self) -> String {
        let start = self.response.chunk().await.ok().flatten().unwrap_or_default();
        let text = self.client.shared.token.redact(&String::from_utf8_lossy(&start));
        text.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_ERROR_CHARS).collect()
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
    let is_local = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
    host == "localhost" || host.ends_with(".localhost") || host.parse().is_ok_and(is_local)
}

/// Whether the server took the connection, and then closed it without a reply.
fn is_cut(error: &reqwest::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()).last() {
        Some(cause) => {
            error.is_request() && matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
        }
        None => error.is_request() && !error.is_connect(),
    }
}

/// The error and all that led to it. The `source` of an I/O error skips the one that it wraps.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &dyn std::error::Error), |error| {
        let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        wrapped.map(|inner| inner as &dyn std::error::Error).or_else(|| error.source())
    })
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
