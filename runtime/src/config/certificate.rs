//! `[admin.tls]`: the certificate with which the API serves HTTPS.

use std::sync::Arc;

use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use x509_cert::{Certificate, der::Decode};

use super::{
    Problem,
    item::Item,
    key::{Key, Kind},
};
use crate::model::{millis, now_ms, text};

pub(super) const KEYS: &[Key] = &[
    Key::new("cert_file", Kind::Path)
        .required("\"tls/tls.crt\"")
        .description(
            "A PEM file with the API's certificate, followed by any intermediate certificates.",
        ),
    Key::new("key_file", Kind::Path)
        .required("\"tls/tls.key\"")
        .description("A PEM file with the certificate's private key. It must not be encrypted."),
];

/// A certificate and its key, which are known to belong together.
#[derive(Clone, Debug)]
pub struct ServerCertificate {
    pub server: Arc<ServerConfig>,
    /// The certificates as PEM. The command line trusts these when it calls the host.
    pub chain: String,
    /// The start and the end of the certificate's validity, in epoch milliseconds.
    pub not_before: i64,
    pub not_after: i64,
}

impl ServerCertificate {
    pub(super) fn read(item: &Item) -> Option<Self> {
        let section = item.section();
        let chain = section.read("cert_file", |item| item.pem_file("CERTIFICATE"));
        let key = section.read("key_file", |item| item.pem_file("PRIVATE KEY"));
        match Self::new(chain?, &key?) {
            Ok(certificate) => {
                if certificate.has_expired() {
                    let message = format!(
                        "the certificate of admin.tls expired at {}",
                        text::time(certificate.not_after)
                    );
                    section
                        .reader()
                        .report(Problem::warning(item.span.clone(), message).hint("renew it"));
                }
                Some(certificate)
            }
            Err(error) => {
                let cause = match error.downcast_ref() {
                    Some(rustls::Error::InconsistentKeys(_)) => {
                        "the key does not belong to the certificate".to_owned()
                    }
                    _ => error.to_string(),
                };
                item.refuse(
                    format!("cannot be used: {cause}"),
                    "key_file must have the key of the first certificate in cert_file",
                )
            }
        }
    }

    pub fn has_expired(&self) -> bool {
        self.not_after < now_ms()
    }

    fn new(chain: String, key: &str) -> anyhow::Result<Self> {
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
        let own = CertificateDer::from_pem_slice(chain.as_bytes())?;
        let validity = Certificate::from_der(&own)?.tbs_certificate.validity;
        let server = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(certificates, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
        Ok(Self {
            server: Arc::new(server),
            chain,
            not_before: millis(validity.not_before.to_unix_duration()),
            not_after: millis(validity.not_after.to_unix_duration()),
        })
    }
}
