//! One connection to the mail server: reaching it, securing it and logging in.

use std::time::Duration;

use lettre::transport::smtp::{
    self, SMTP_PORT, SUBMISSION_PORT, SUBMISSIONS_PORT,
    authentication::{Credentials, DEFAULT_MECHANISMS},
    client::{AsyncSmtpConnection, TlsParameters},
    extension::ClientId,
};
use percent_encoding::percent_decode_str;
use rustls::{
    client::danger::ServerCertVerifier,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use url::Url;

use crate::{
    config::{Secret, TlsFiles},
    model::text,
    tls::{HostName, Verifier},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server {
    host: String,
    port: u16,
    hello: ClientId,
    credentials: Option<Credentials>,
    security: Option<Security>,
}

struct Security {
    start: TlsStart,
    parameters: TlsParameters,
    /// Set with `mail.ca_file`. lettre takes no verifier, so it then accepts any certificate, and this
    /// checks the certificate before a password or a mail is sent.
    verifier: Option<Verifier>,
}

#[derive(Clone, Copy, PartialEq)]
enum TlsStart {
    AtOnce,
    Required,
    IfOffered,
}

impl Server {
    pub fn new(url: &Secret, files: &TlsFiles) -> Result<Self, String> {
        let url = Url::parse(url.expose()).map_err(|error| error.to_string())?;
        let host = url
            .host_str()
            .ok_or("it names no host")?
            .trim_matches(['[', ']'])
            .to_owned();
        let tls = url
            .query_pairs()
            .find(|(name, _)| name == "tls")
            .map(|(_, value)| value);
        let (start, default_port) = match (url.scheme(), tls.as_deref()) {
            ("smtps", _) => (Some(TlsStart::AtOnce), SUBMISSIONS_PORT),
            (_, Some("opportunistic")) => (Some(TlsStart::IfOffered), SUBMISSION_PORT),
            (_, Some(_)) => (Some(TlsStart::Required), SUBMISSION_PORT),
            (_, None) => (None, SMTP_PORT),
        };
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            port: url.port().unwrap_or(default_port),
            hello: match url.path().trim_matches('/') {
                "" => ClientId::default(),
                name => ClientId::Domain(name.to_owned()),
            },
            credentials: url
                .password()
                .map(|password| Credentials::new(decoded(url.username()), decoded(password))),
            security: start
                .map(|start| Security::new(start, &host, files))
                .transpose()?,
            host,
        })
    }

    pub async fn connect(&self) -> Result<AsyncSmtpConnection, String> {
        let explain = |error: smtp::Error| text::causes(&error);
        let at_once = self
            .security
            .as_ref()
            .filter(|security| security.start == TlsStart::AtOnce);
        let mut connection = AsyncSmtpConnection::connect_tokio1(
            (&*self.host, self.port),
            Some(CONNECT_TIMEOUT),
            &self.hello,
            at_once.map(|security| security.parameters.clone()),
            None,
        )
        .await
        .map_err(explain)?;
        if let Some(security) = &self.security {
            if security.start == TlsStart::Required || connection.can_starttls() {
                connection
                    .starttls(security.parameters.clone(), &self.hello)
                    .await
                    .map_err(explain)?;
            }
            if let Some(verifier) = security
                .verifier
                .as_ref()
                .filter(|_| connection.is_encrypted())
            {
                self.verify(verifier, connection.certificate_chain().map_err(explain)?)?;
            }
        }
        if let Some(credentials) = &self.credentials {
            connection
                .auth(DEFAULT_MECHANISMS, credentials)
                .await
                .map_err(explain)?;
        }
        Ok(connection)
    }

    fn verify(&self, verifier: &Verifier, chain: Vec<Vec<u8>>) -> Result<(), String> {
        let chain: Vec<_> = chain.into_iter().map(CertificateDer::from).collect();
        let (certificate, intermediates) = chain
            .split_first()
            .ok_or("the mail server has no certificate")?;
        let name = ServerName::try_from(&*self.host).map_err(|error| error.to_string())?;
        let verified =
            verifier.verify_server_cert(certificate, intermediates, &name, &[], UnixTime::now());
        verified.map(drop).map_err(|error| error.to_string())
    }
}

impl Security {
    fn new(start: TlsStart, host: &str, files: &TlsFiles) -> Result<Self, String> {
        let verifier = files
            .ca
            .is_some()
            .then(|| Verifier::new(files, HostName::Checked))
            .transpose()?;
        let parameters = TlsParameters::builder(host.to_owned())
            .dangerous_accept_invalid_certs(verifier.is_some())
            .dangerous_accept_invalid_hostnames(verifier.is_some())
            .build_rustls()
            .map_err(|error| text::causes(&error))?;
        Ok(Self {
            start,
            parameters,
            verifier,
        })
    }
}
