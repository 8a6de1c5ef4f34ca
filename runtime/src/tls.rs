//! Decides which servers the host's TLS clients trust, and how the clients identify themselves.

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, OtherError,
    RootCertStore, SignatureScheme, WantsVerifier,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate,
    der::{
        Decode,
        oid::db::rfc4519::COMMON_NAME,
        pem::{LineEnding, encode_string},
    },
    ext::pkix::SubjectAltName,
    name::Name,
};

use crate::config::TlsFiles;

/// Whether a server's certificate must be for the name by which the server was reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostName {
    /// The name is always checked.
    Checked,
    /// The name is not checked for a certificate that `ca_file` vouches for, as with libpq's
    /// `verify-ca`. Anyone can get a certificate from a public authority, so the name in such a
    /// certificate is still checked.
    IgnoredForNamedCa,
}

/// A certificate verifier that trusts the system's authorities, the authorities in `ca_file`, and a
/// server's own certificate in `ca_file`.
///
/// rustls alone refuses a server's own certificate if it is marked as an authority, which is how
/// `openssl req -x509` marks it.
#[derive(Debug)]
pub struct Verifier {
    /// The system's authorities, together with `ca_file_roots`.
    all_roots: RootCertStore,
    ca_file_roots: RootCertStore,
    ca_file_certificates: Vec<CertificateDer<'static>>,
    host_name: HostName,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Returns a configuration that trusts only the system's authorities. It is for clients that
/// have no TLS files.
pub fn public_client_config() -> Result<ClientConfig, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Ok(builder()?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

/// Returns the system's authorities as PEM, for a client that does not use rustls.
pub fn system_authorities_as_pem() -> String {
    let certificates = rustls_native_certs::load_native_certs().certs;
    let to_pem = |der: &CertificateDer| encode_string("CERTIFICATE", LineEnding::LF, der).ok();
    certificates.iter().filter_map(to_pem).collect()
}

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, String> {
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    builder
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())
}

/// Returns a configuration that checks servers with a [`Verifier`], and presents the client
/// certificate in `files` if there is one.
pub fn client_config(files: &TlsFiles, host_name: HostName) -> Result<ClientConfig, String> {
    let builder = builder()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(files, host_name)?));
    let Some((chain, key)) = &files.identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes())
        .map_err(|error| format!("key_file cannot be used: {error}"))?;
    builder
        .with_client_auth_cert(parse_certificates(chain, "cert_file")?, key)
        .map_err(|error| format!("cert_file and key_file cannot be used: {error}"))
}

#[derive(Debug, thiserror::Error)]
#[error("{0}; to trust this server, put its certificate or its authority's in ca_file")]
struct Untrusted(String);

/// Adds advice to an error that says that a certificate is not trusted. rustls reports a
/// self-signed certificate as `Other`.
fn with_remedy(error: Error) -> Error {
    use CertificateError::{BadSignature, Other, UnknownIssuer};
    match error {
        Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_)) => {
            Error::Other(OtherError(Arc::new(Untrusted(error.to_string()))))
        }
        error => error,
    }
}

fn parse_certificates(pem: &str, setting: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed: Result<_, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    parsed.map_err(|error| format!("{setting} cannot be used: {error}"))
}

impl Verifier {
    pub fn new(files: &TlsFiles, host_name: HostName) -> Result<Self, String> {
        let ca_file_certificates =
            parse_certificates(files.ca.as_deref().unwrap_or_default(), "ca_file")?;
        let mut ca_file_roots = RootCertStore::empty();
        ca_file_roots.add_parsable_certificates(ca_file_certificates.iter().cloned());
        let mut all_roots = ca_file_roots.clone();
        all_roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let algorithms = aws_lc_rs::default_provider().signature_verification_algorithms;
        Ok(Self {
            all_roots,
            ca_file_roots,
            ca_file_certificates,
            host_name,
            algorithms,
        })
    }

    /// Verifies a server's certificate that is itself in `ca_file`. The user has vouched for this
    /// very certificate, so only its dates and its name are left to check.
    fn verify_pinned(
        &self,
        certificate: &CertificateDer,
        server: &ServerName,
        now: UnixTime,
    ) -> Result<(), Error> {
        let fields = Certificate::from_der(certificate)
            .map_err(|_| CertificateError::BadEncoding)?
            .tbs_certificate;
        if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        // As in libpq, the common name counts only when there are no alternative names.
        let lacks_alternative_names = matches!(fields.get::<SubjectAltName>(), Ok(None));
        let matches_common_name =
            lacks_alternative_names && has_common_name(&fields.subject, server);
        if matches_common_name || self.host_name == HostName::IgnoredForNamedCa {
            return Ok(());
        }
        verify_server_name(&ParsedCertificate::try_from(certificate)?, server)
    }
}

fn has_common_name(subject: &Name, server: &ServerName) -> bool {
    let server = server.to_str();
    let mut attributes = subject.0.iter().flat_map(|part| part.0.iter());
    attributes.any(|attribute| {
        attribute.oid == COMMON_NAME
            && attribute
                .value
                .value()
                .eq_ignore_ascii_case(server.as_bytes())
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.ca_file_certificates.contains(certificate) {
            return self
                .verify_pinned(certificate, server, now)
                .map(|()| ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(certificate)?;
        let verify_chain = |roots| {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )
        };
        if self.host_name == HostName::Checked || verify_chain(&self.ca_file_roots).is_err() {
            verify_chain(&self.all_roots).map_err(with_remedy)?;
            verify_server_name(&parsed, server)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
