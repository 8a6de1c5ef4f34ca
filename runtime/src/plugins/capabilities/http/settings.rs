//! `[plugins.NAME.http]`: the certificates and credentials of a plugin's requests.

use std::sync::{Arc, OnceLock};

use url::Url;

use super::{
    HttpGrant,
    client::Clients,
    credentials::{self, Credential},
};
use crate::{
    config::{
        Problem, Proxy, TlsFiles,
        reading::{CA_FILE, CERT_FILE, KEY_FILE, Key, Kind, Section},
    },
    tls,
};

/// How the host sends one plugin's requests.
#[derive(Debug, Default)]
pub struct HttpSettings {
    tls: TlsFiles,
    proxy: Option<Proxy>,
    credentials: Vec<Credential>,
    clients: OnceLock<Result<Arc<Clients>, String>>,
}

impl HttpSettings {
    pub const KEYS: &[Key] = &[
        CA_FILE,
        CERT_FILE,
        KEY_FILE,
        Key::new("credentials", Kind::List(&Kind::Table(credentials::KEYS))).description(
            "Credentials that the host adds to requests, and that the plugin never sees. A request \
             gets the first whose `url` matches.",
        ),
    ];

    pub fn read(section: &Section, grants: &[HttpGrant], proxy: Option<&Proxy>) -> Self {
        let tls = TlsFiles::read(section);
        if tls != TlsFiles::default()
            && let Err(cause) = tls::client_config(&tls, tls::HostName::Checked)
        {
            let problem = Problem::error(section.span.clone(), cause);
            section.reader().report(problem);
        }
        Self {
            tls,
            proxy: proxy.cloned(),
            credentials: section.read_list("credentials", |item| Credential::read(item, grants)),
            clients: OnceLock::new(),
        }
    }

    /// Returns the plugin's clients. The first call builds them, which reads the system's
    /// certificates and fails if no file descriptor is free. So it is made when the plugin loads.
    pub(in crate::plugins) fn clients(&self) -> &Result<Arc<Clients>, String> {
        let proxy_url = self.proxy.as_ref().map(|proxy| &proxy.url);
        self.clients
            .get_or_init(|| Clients::shared(&self.tls, proxy_url))
    }

    /// Returns whether the host adds a credential or a client certificate to any request.
    pub fn has_secrets(&self) -> bool {
        !self.credentials.is_empty() || self.tls.identity.is_some()
    }

    /// Returns whether a request to this URL gets a credential, or may get the proxy's password.
    pub(super) fn adds_secret_to(&self, url: &Url) -> bool {
        self.credential_for(url).is_some() || self.uses_proxy_for(url)
    }

    pub(super) fn uses_proxy_for(&self, url: &Url) -> bool {
        let host = url.host_str().unwrap_or_default();
        self.proxy.as_ref().is_some_and(|proxy| proxy.serves(host))
    }

    pub(super) fn credential_for(&self, url: &Url) -> Option<&Credential> {
        self.credentials
            .iter()
            .find(|credential| credential.is_for(url))
    }
}
