//! Sending a plugin's HTTP request, once its grants have been checked.
//!
//! Plugins that have the same TLS files share their clients, and so their pools of connections.

use std::{
    error::Error,
    net::{IpAddr, SocketAddr},
    sync::{Arc, Weak},
    time::Duration,
};

use http::{HeaderValue, header};
use parking_lot::Mutex;
use reqwest::{
    Client,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect,
};
use url::Host;

use super::{
    Request,
    reach::{Reach, is_public},
    tunnel::TunnelClient,
};
use crate::{
    config::{Plugin, Secret, TlsFiles},
    model::text,
    plugins::sandbox::wit::{ErrorKind, HostError},
    tls,
};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const USER_AGENT: &str = concat!("wharfage/", env!("CARGO_PKG_VERSION"));

pub type BoxError = Box<dyn Error + Send + Sync>;

/// The clients for one choice of TLS files and proxy. There is one for each way to a server.
#[derive(Debug)]
pub struct Clients {
    tls: TlsFiles,
    proxy_url: Option<Secret>,
    any_address: Client,
    public_addresses: Client,
    proxied: Option<ProxiedClients>,
}

#[derive(Debug)]
struct ProxiedClients {
    /// This client lets the proxy resolve names.
    any_address: Client,
    public_addresses: TunnelClient,
}

/// The error for a name that has no public address.
#[derive(Debug, thiserror::Error)]
#[error("it has no public address")]
struct NoPublicAddress;

/// A DNS resolver that leaves out every address that is not public. The client connects to exactly
/// the addresses that it returns, so a name cannot change between the check and the connection.
struct PublicOnlyResolver;

impl Resolve for PublicOnlyResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let public = resolve_allowed(name.as_str(), 0, is_public).await?;
            Ok(Box::new(public.into_iter()) as Addrs)
        })
    }
}

/// Returns those of a host's addresses that pass `is_allowed`. It fails if none does.
pub async fn resolve_allowed(
    host: &str,
    port: u16,
    is_allowed: fn(IpAddr) -> bool,
) -> Result<Vec<SocketAddr>, BoxError> {
    let resolved = tokio::net::lookup_host((host, port)).await?;
    let allowed: Vec<_> = resolved
        .filter(|address| is_allowed(address.ip()))
        .collect();
    if allowed.is_empty() {
        return Err(NoPublicAddress.into());
    }
    Ok(allowed)
}

impl Clients {
    /// Returns the clients that another plugin has for these settings, or else new clients.
    pub fn shared(tls: &TlsFiles, proxy_url: Option<&Secret>) -> Result<Arc<Self>, String> {
        static IN_USE: Mutex<Vec<Weak<Clients>>> = Mutex::new(Vec::new());
        let mut in_use = IN_USE.lock();
        in_use.retain(|clients| clients.strong_count() > 0);
        let is_same =
            |other: &Arc<Self>| other.tls == *tls && other.proxy_url.as_ref() == proxy_url;
        if let Some(clients) = in_use.iter().filter_map(Weak::upgrade).find(is_same) {
            return Ok(clients);
        }
        let built = Self::new(tls, proxy_url).map_err(|error| text::causes(&*error));
        let clients = Arc::new(built?);
        in_use.push(Arc::downgrade(&clients));
        Ok(clients)
    }

    fn new(files: &TlsFiles, proxy_url: Option<&Secret>) -> Result<Self, BoxError> {
        let tls = tls::client_config(files, tls::HostName::Checked)?;
        // The environment's proxy is ignored, because it would resolve names where the host cannot
        // check the addresses.
        let builder = || {
            Client::builder()
                .tls_backend_preconfigured(tls.clone())
                .no_proxy()
                .redirect(redirect::Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
        };
        let proxied = match proxy_url.map(Secret::expose) {
            Some(url) => Some(ProxiedClients {
                any_address: builder().proxy(reqwest::Proxy::all(url)?).build()?,
                public_addresses: TunnelClient::new(&url.parse()?, tls.clone(), is_public)?,
            }),
            None => None,
        };
        Ok(Self {
            tls: files.clone(),
            proxy_url: proxy_url.cloned(),
            any_address: builder().build()?,
            public_addresses: builder().dns_resolver(PublicOnlyResolver).build()?,
            proxied,
        })
    }
}

/// Sends one request to an address that `reach` allows. It follows no redirect.
pub async fn send(
    request: &Request,
    reach: Reach,
    plugin: &Plugin,
) -> Result<reqwest::Response, HostError> {
    // An IP address in the URL never reaches the resolver, so it is checked here.
    let address = match request.url.host() {
        Some(Host::Ipv4(address)) => Some(IpAddr::from(address)),
        Some(Host::Ipv6(address)) => Some(address.into()),
        _ => None,
    };
    if reach == Reach::PublicAddresses && !address.is_none_or(is_public) {
        return Err(not_public_error(request, plugin));
    }
    let clients = plugin.http.clients().as_ref();
    let clients = clients.map_err(|reason| request.error(ErrorKind::Other, reason))?;
    let uses_proxy = plugin.http.uses_proxy_for(&request.url);

    let built = build(request, &clients.any_address);
    let built = built.map_err(|error| explain(request, &error, plugin))?;
    let client = match (clients.proxied.as_ref().filter(|_| uses_proxy), reach) {
        (None, Reach::AnyAddress) => &clients.any_address,
        (None, Reach::PublicAddresses) => &clients.public_addresses,
        (Some(proxied), Reach::AnyAddress) => &proxied.any_address,
        (Some(proxied), Reach::PublicAddresses) => {
            let sent = Box::pin(proxied.public_addresses.send(built)).await;
            return sent.map_err(|error| explain(request, &*error, plugin));
        }
    };
    let sent = client.execute(built).await;
    sent.map_err(|error| explain(request, &error, plugin))
}

/// Converts a request to the form that the clients take.
fn build(request: &Request, client: &Client) -> reqwest::Result<reqwest::Request> {
    let mut headers = request.headers.clone();
    let user_agent = headers.entry(header::USER_AGENT);
    user_agent.or_insert(HeaderValue::from_static(USER_AGENT));
    if request.body.is_empty() && !request.method.is_safe() {
        headers.insert(header::CONTENT_LENGTH, 0.into());
    }
    client
        .request(request.method.clone(), request.url.clone())
        .headers(headers)
        .body(request.body.clone())
        .build()
}

/// Converts a client's error to the error that the plugin receives.
pub fn explain(request: &Request, error: &(dyn Error + 'static), plugin: &Plugin) -> HostError {
    let causes = || std::iter::successors(Some(error), |cause| (*cause).source());
    let root_cause = causes().last().unwrap_or(error);
    let is_connect = causes()
        .filter_map(|cause| cause.downcast_ref())
        .any(hyper_util::client::legacy::Error::is_connect);
    if root_cause.is::<NoPublicAddress>() {
        not_public_error(request, plugin)
    } else if error.downcast_ref().is_some_and(reqwest::Error::is_builder) {
        request.error(ErrorKind::Invalid, &root_cause.to_string())
    } else if is_connect {
        let way = if plugin.http.uses_proxy_for(&request.url) {
            " through the proxy"
        } else {
            ""
        };
        let cause = format!("cannot connect{way}: {root_cause}");
        request.error(ErrorKind::Unavailable, &cause)
    } else {
        let cause = format!("the connection ended before the answer: {root_cause}");
        request.error(ErrorKind::TimedOut, &cause)
    }
}

fn not_public_error(request: &Request, plugin: &Plugin) -> HostError {
    let reason = format!(
        "a wildcard grants only public addresses; \
         name this host itself in plugins.{}.allow.http",
        plugin.name
    );
    request.error(ErrorKind::Denied, &reason)
}
