//! TLS: a private CA, a client certificate, and a server name other than the address.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::{Settings, SetupError};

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
    let verifier = WebPkiServerVerifier::builder_with_provider(roots(settings)?.into(), provider)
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
        (Some(cert), Some(key_file)) => {
            let key = PrivateKeyDer::from_pem_file(key_file).map_err(|error| in_file(key_file, error))?;
            builder.with_client_auth_cert(certificates(cert)?, key).map_err(|error| in_file(key_file, error))
        }
        _ => Err(failed("a client certificate and its key have to be given together")),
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
            .map_err(|error| in_file(file, error))?,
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
