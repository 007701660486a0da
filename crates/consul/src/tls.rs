//! TLS: a private CA, a client certificate, a server name other than the address, and what to mend when a
//! handshake fails.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{HOST, HeaderMap};
use reqwest::{ClientBuilder, Url};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::{Settings, SetupError};

const SUPPORTED_KEYS: &str = "P-256, P-384, Ed25519, or RSA of 2048 to 4096 bits";

/// With `in_use` false this reads no file: loading the system's roots takes longer than a small query.
pub(crate) fn config(settings: &Settings, in_use: bool) -> Result<ClientConfig, SetupError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(failed)?;
    if !in_use {
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth());
    }
    let verifier = WebPkiServerVerifier::builder_with_provider(roots(settings)?.into(), provider.clone())
        .build()
        .map_err(failed)?;
    let builder = match &settings.tls_server_name {
        None => builder.with_webpki_verifier(verifier),
        Some(name) => {
            let name = server_name(name)?;
            builder.dangerous().with_custom_certificate_verifier(Arc::new(UnderName { verifier, name }))
        }
    };
    match (&settings.client_cert, &settings.client_key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(cert), Some(key)) => {
            let identity = SingleCertAndKey::from(client_identity(cert, key, &provider)?);
            Ok(builder.with_client_cert_resolver(Arc::new(identity)))
        }
        _ => Err(failed("a client certificate and its key have to be given together")),
    }
}

/// The certificate is for Consul to judge, so it may be one that rustls cannot parse, such as X.509 v1.
fn client_identity(
    cert_file: &Path,
    key_file: &Path,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, SetupError> {
    let key = PrivateKeyDer::from_pem_file(key_file).map_err(|error| match error {
        pem::Error::Io(error) => in_file(key_file, error),
        _ => in_file(
            key_file,
            "it holds no PEM key, or an encrypted one. Write a plain one with `openssl pkey`",
        ),
    })?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        let mend = format!("Make a key and a certificate of {SUPPORTED_KEYS}");
        in_file(key_file, format!("the key is of an unsupported type, such as P-521. {mend}"))
    })?;
    let chain = certificates(cert_file)?;
    if let Some(public) = key.public_key()
        && !chain[0].windows(public.len()).any(|bytes| bytes == public.as_ref())
    {
        let cause = format!(
            "it is not the key of the first certificate in {}. Name the pair that was issued together",
            cert_file.display()
        );
        return Err(in_file(key_file, cause));
    }
    Ok(CertifiedKey::new(chain, key))
}

/// Has the handshake ask for `tls_server_name` (SNI). Returns the URL that requests have to use.
///
/// reqwest asks for the host of the URL. So the name goes into the URL, and resolves to the real host. A proxy
/// would look the name up itself, so through one the URL stays, and only the verification uses the name.
pub(crate) fn ask_for_name(
    settings: &Settings,
    url: &Url,
    is_direct: bool,
    builder: ClientBuilder,
) -> Result<(ClientBuilder, Url), SetupError> {
    let name = settings
        .tls_server_name
        .as_deref()
        .filter(|_| url.scheme() == "https")
        .map(server_name)
        .transpose()?;
    let is_proxied = || url.as_str().parse().is_ok_and(|uri| Matcher::from_env().intercept(&uri).is_some());
    match (name, url.host_str()) {
        (Some(ServerName::DnsName(name)), Some(host)) if is_direct || !is_proxied() => {
            let mut named = url.clone();
            named.set_host(Some(name.as_ref())).map_err(failed)?;
            let headers = HeaderMap::from_iter([(HOST, url.authority().parse().map_err(failed)?)]);
            let resolver = RealHost(host.trim_matches(['[', ']']).to_owned());
            Ok((builder.no_proxy().dns_resolver(resolver).default_headers(headers), named))
        }
        _ => Ok((builder, url.clone())),
    }
}

/// Resolves every name as this host.
struct RealHost(String);

impl Resolve for RealHost {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}

/// The files that a failed handshake is traced to.
#[derive(Debug)]
pub(crate) struct Files {
    roots: String,
    client_cert: Option<String>,
}

impl Files {
    pub fn of(settings: &Settings) -> Self {
        let shown = |path: &std::path::PathBuf| path.display().to_string();
        let roots = settings.ca_file.as_ref().or(settings.ca_path.as_ref());
        Self {
            roots: roots.map_or("the system's roots".into(), shown),
            client_cert: settings.client_cert.as_ref().map(shown),
        }
    }

    /// The cause, the file and the mend.
    pub fn explain(&self, error: &rustls::Error) -> String {
        use AlertDescription as Alert;
        let mend = match error {
            rustls::Error::InvalidCertificate(cause) => self.explain_server_certificate(cause),
            rustls::Error::AlertReceived(Alert::HandshakeFailure) => format!(
                "Consul's key_file may be of an unsupported type, such as P-521. Give it one of {SUPPORTED_KEYS}, and allow TLS 1.2 or later with an AEAD cipher"
            ),
            rustls::Error::AlertReceived(
                Alert::BadCertificate
                | Alert::CertificateRequired
                | Alert::CertificateExpired
                | Alert::UnknownCA,
            ) => match &self.client_cert {
                Some(file) => format!(
                    "Consul refuses the client certificate {file}. Use one that is in date, allows clientAuth, and was signed by Consul's ca_file"
                ),
                None => {
                    "Consul wants a client certificate. Set CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY".into()
                }
            },
            rustls::Error::InvalidMessage(_) => {
                "The port does not speak TLS. Use Consul's https port, or http://".into()
            }
            _ => "Check Consul's TLS settings, and that it allows TLS 1.2 or later".into(),
        };
        format!("{error}. {mend}")
    }

    fn explain_server_certificate(&self, cause: &CertificateError) -> String {
        use CertificateError as Cause;
        let roots = &self.roots;
        match cause {
            Cause::UnknownIssuer | Cause::BadSignature => format!(
                "No CA in {roots} signed Consul's cert_file. Name the one that did in CONSUL_CACERT"
            ),
            Cause::NotValidForName | Cause::NotValidForNameContext { .. } => {
                "Set CONSUL_TLS_SERVER_NAME to a subjectAltName of Consul's cert_file. If it has only a common name, issue it again with one".into()
            }
            Cause::Expired | Cause::ExpiredContext { .. } | Cause::NotValidYet | Cause::NotValidYetContext { .. } => {
                "Renew Consul's cert_file, or set this host's clock".into()
            }
            Cause::UnsupportedSignatureAlgorithmContext { .. } | Cause::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => format!(
                "The CA in {roots} has an unsupported key, such as P-521, or signs with SHA-1. Issue Consul's cert_file from a CA of {SUPPORTED_KEYS}, with SHA-256 (or SHA-384 for P-384)"
            ),
            // rustls has no variant of its own for this one.
            Cause::Other(other) if other.to_string().contains("CaUsedAsEndEntity") => format!(
                "Consul's cert_file is a CA certificate, as a self-signed one is by default, and such a one may not stand for a server even when {roots} has it. Issue it again with `-addext basicConstraints=critical,CA:FALSE`, or with `consul tls cert create -server`"
            ),
            _ => format!(
                "Issue Consul's cert_file again from a CA in {roots}: as X.509 v3, with a subjectAltName, for serverAuth. `consul tls cert create -server` does so"
            ),
        }
    }
}

/// As for `consul`, the name may have a port, which plays no part.
fn server_name(text: &str) -> Result<ServerName<'static>, SetupError> {
    let without_port = text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let host = without_port.map_or(text, |(host, _)| host.trim_matches(['[', ']']));
    let name = ServerName::try_from(text).or_else(|_| ServerName::try_from(host));
    name.map(|name| name.to_owned()).map_err(|_| failed(format!("`{text}` is no server name")))
}

fn roots(settings: &Settings) -> Result<RootCertStore, SetupError> {
    let mut roots = RootCertStore::empty();
    match (&settings.ca_file, &settings.ca_path) {
        (Some(file), _) => certificates(file)?
            .into_iter()
            .try_for_each(|ca| roots.add(ca))
            .map_err(|error| in_file(file, format!("it holds a certificate that cannot be read: {error}")))?,
        (None, Some(folder)) => {
            let found = rustls_native_certs::load_certs_from_paths(None, Some(folder));
            roots.add_parsable_certificates(found.certs);
            if roots.is_empty() {
                let cause =
                    found.errors.first().map_or("it holds no PEM certificate".into(), ToString::to_string);
                return Err(in_file(folder, cause));
            }
        }
        (None, None) => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    Ok(roots)
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let found = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(|error| in_file(file, error))? {
        found if found.is_empty() => Err(in_file(file, "it holds no PEM certificate")),
        found => Ok(found),
    }
}

fn failed(cause: impl Display) -> SetupError {
    SetupError(format!("cannot set up TLS: {cause}"))
}

fn in_file(file: &Path, cause: impl Display) -> SetupError {
    failed(format!("{}: {cause}", file.display()))
}

/// The usual checks, all of them, against a fixed name.
#[derive(Debug)]
struct UnderName {
    verifier: Arc<WebPkiServerVerifier>,
    name: ServerName<'static>,
}

impl ServerCertVerifier for UnderName {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _address: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.verifier.verify_server_cert(cert, chain, &self.name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls12_signature(message, cert, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.verifier.verify_tls13_signature(message, cert, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
