//! Opens one connection to the mail server: it connects, starts TLS and logs in.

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

/// The mail server, as `mail.smtp_url` describes it.
pub struct Server {
    host: String,
    port: u16,
    /// The name that the host gives for itself in `EHLO`.
    hello_name: ClientId,
    credentials: Option<Credentials>,
    /// This is `None` if the connection is not encrypted.
    tls: Option<TlsSettings>,
}

struct TlsSettings {
    mode: TlsMode,
    parameters: TlsParameters,
    /// This is set when `mail.ca_file` is. lettre cannot be given a verifier, so it is then told to
    /// accept any certificate. [`Server::connect`] checks the certificate with this verifier before
    /// a password or a mail is sent.
    verifier: Option<Verifier>,
}

/// The point at which a connection starts to use TLS.
#[derive(Clone, Copy, PartialEq)]
enum TlsMode {
    /// The connection uses TLS from its first byte.
    Implicit,
    StartTlsRequired,
    StartTlsIfOffered,
}

impl Server {
    pub fn new(url: &Secret, files: &TlsFiles) -> Result<Self, String> {
        let url = Url::parse(url.expose()).map_err(|error| error.to_string())?;
        let host = url
            .host_str()
            .ok_or("it names no host")?
            .trim_matches(['[', ']'])
            .to_owned();
        let tls_option = url
            .query_pairs()
            .find(|(name, _)| name == "tls")
            .map(|(_, value)| value);
        let (mode, default_port) = match (url.scheme(), tls_option.as_deref()) {
            ("smtps", _) => (Some(TlsMode::Implicit), SUBMISSIONS_PORT),
            (_, Some("opportunistic")) => (Some(TlsMode::StartTlsIfOffered), SUBMISSION_PORT),
            (_, Some(_)) => (Some(TlsMode::StartTlsRequired), SUBMISSION_PORT),
            (_, None) => (None, SMTP_PORT),
        };
        let hello_name = match url.path().trim_matches('/') {
            "" => ClientId::default(),
            name => ClientId::Domain(name.to_owned()),
        };
        let credentials = url.password().map(|password| {
            Credentials::new(percent_decoded(url.username()), percent_decoded(password))
        });
        let tls = match mode {
            Some(mode) => Some(TlsSettings::new(mode, &host, files)?),
            None => None,
        };
        Ok(Self {
            host,
            port: url.port().unwrap_or(default_port),
            hello_name,
            credentials,
            tls,
        })
    }

    /// Opens a connection that is ready to send mail.
    pub async fn connect(&self) -> Result<AsyncSmtpConnection, String> {
        let implicit_tls = self
            .tls
            .as_ref()
            .filter(|tls| tls.mode == TlsMode::Implicit);
        let mut connection = AsyncSmtpConnection::connect_tokio1(
            (&*self.host, self.port),
            Some(CONNECT_TIMEOUT),
            &self.hello_name,
            implicit_tls.map(|tls| tls.parameters.clone()),
            None,
        )
        .await
        .map_err(describe)?;
        if let Some(tls) = &self.tls {
            if tls.mode == TlsMode::StartTlsRequired || connection.can_starttls() {
                connection
                    .starttls(tls.parameters.clone(), &self.hello_name)
                    .await
                    .map_err(describe)?;
            }
            if let Some(verifier) = &tls.verifier
                && connection.is_encrypted()
            {
                let chain = connection.certificate_chain().map_err(describe)?;
                self.verify(verifier, chain)?;
            }
        }
        if let Some(credentials) = &self.credentials {
            connection
                .auth(DEFAULT_MECHANISMS, credentials)
                .await
                .map_err(describe)?;
        }
        Ok(connection)
    }

    fn verify(&self, verifier: &Verifier, chain: Vec<Vec<u8>>) -> Result<(), String> {
        let chain: Vec<_> = chain.into_iter().map(CertificateDer::from).collect();
        let (certificate, intermediates) = chain
            .split_first()
            .ok_or("the mail server has no certificate")?;
        let name = ServerName::try_from(&*self.host).map_err(|error| error.to_string())?;
        verifier
            .verify_server_cert(certificate, intermediates, &name, &[], UnixTime::now())
            .map_err(|error| error.to_string())?;
        Ok(())
    }
}

impl TlsSettings {
    fn new(mode: TlsMode, host: &str, files: &TlsFiles) -> Result<Self, String> {
        let verifier = if files.ca.is_some() {
            Some(Verifier::new(files, HostName::Checked)?)
        } else {
            None
        };
        let parameters = TlsParameters::builder(host.to_owned())
            .dangerous_accept_invalid_certs(verifier.is_some())
            .dangerous_accept_invalid_hostnames(verifier.is_some())
            .build_rustls()
            .map_err(|error| text::causes(&error))?;
        Ok(Self {
            mode,
            parameters,
            verifier,
        })
    }
}

fn percent_decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn describe(error: smtp::Error) -> String {
    text::causes(&error)
}
