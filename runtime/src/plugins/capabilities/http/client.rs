//! Sending a plugin's HTTP request, once its grants have been checked.
//!
//! All plugins share two pooled clients. One can connect to any address, and the other only to
//! public addresses.

use std::{error::Error, net::IpAddr, sync::LazyLock, time::Duration};

use reqwest::{
    Client,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect,
};
use url::Host;

use super::{
    Request,
    reach::{Reach, is_public},
};
use crate::{
    model::text,
    plugins::sandbox::wit::{ErrorKind, HostError},
    tls,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

static ANY_ADDRESS_CLIENT: LazyLock<Result<Client, String>> =
    LazyLock::new(|| build_client(Reach::AnyAddress));
static PUBLIC_ADDRESS_CLIENT: LazyLock<Result<Client, String>> =
    LazyLock::new(|| build_client(Reach::PublicAddresses));

/// The resolver's error for a name that has no public address.
#[derive(Debug, thiserror::Error)]
#[error("it has no public address")]
struct NoPublicAddress;

/// A DNS resolver that leaves out every address that is not public. The client connects to exactly
/// the addresses that it returns, so a name cannot change between the check and the connection.
struct PublicOnlyResolver;

impl Resolve for PublicOnlyResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let resolved = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let public: Vec<_> = resolved.filter(|address| is_public(address.ip())).collect();
            if public.is_empty() {
                Err(NoPublicAddress.into())
            } else {
                Ok(Box::new(public.into_iter()) as Addrs)
            }
        })
    }
}

/// Builds the clients now, and not at their first use. They read the system's certificates only
/// once, and that fails if no file descriptor is free.
pub fn prepare() {
    LazyLock::force(&ANY_ADDRESS_CLIENT);
    LazyLock::force(&PUBLIC_ADDRESS_CLIENT);
}

/// Builds a client. It uses no proxy, because a proxy would resolve names where the host cannot
/// check the addresses.
fn build_client(reach: Reach) -> Result<Client, String> {
    let builder = Client::builder()
        .tls_backend_preconfigured(tls::public_client_config()?)
        .no_proxy()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("wharfage/", env!("CARGO_PKG_VERSION")));
    let builder = if reach == Reach::AnyAddress {
        builder
    } else {
        builder.dns_resolver(PublicOnlyResolver)
    };
    builder.build().map_err(|error| text::causes(&error))
}

/// Sends one request to an address that `reach` allows. It follows no redirect.
pub async fn send(
    request: &Request,
    reach: Reach,
    plugin: &str,
) -> Result<reqwest::Response, HostError> {
    // An IP address in the URL never reaches the resolver, so it is checked here.
    let address = match request.url.host() {
        Some(Host::Ipv4(address)) => Some(IpAddr::from(address)),
        Some(Host::Ipv6(address)) => Some(address.into()),
        _ => None,
    };
    let client = match reach {
        Reach::AnyAddress => &ANY_ADDRESS_CLIENT,
        Reach::PublicAddresses if address.is_none_or(is_public) => &PUBLIC_ADDRESS_CLIENT,
        Reach::PublicAddresses => return Err(not_public_error(request, plugin)),
    };
    let client = client
        .as_ref()
        .map_err(|reason| request.error(ErrorKind::Other, reason))?;
    let mut builder = client
        .request(request.method.clone(), request.url.clone())
        .headers(request.headers.clone());
    if request.body.is_empty() && !request.method.is_safe() {
        builder = builder.header(http::header::CONTENT_LENGTH, 0);
    }
    if let Some(timeout) = request.timeout {
        builder = builder.timeout(timeout);
    }
    builder
        .body(request.body.clone())
        .send()
        .await
        .map_err(|error| explain(request, error, plugin))
}

/// Converts the client's error to the error that the plugin receives.
pub fn explain(request: &Request, error: reqwest::Error, plugin: &str) -> HostError {
    let causes = std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source());
    match causes.last().unwrap_or(&error) {
        root_cause if root_cause.is::<NoPublicAddress>() => not_public_error(request, plugin),
        root_cause if error.is_builder() => {
            request.error(ErrorKind::Invalid, &root_cause.to_string())
        }
        root_cause if error.is_connect() => request.error(
            ErrorKind::Unavailable,
            &format!("cannot connect: {root_cause}"),
        ),
        _ if error.is_timeout() => request.error(ErrorKind::TimedOut, "timed out"),
        root_cause => request.error(
            ErrorKind::TimedOut,
            &format!("the connection ended before the answer: {root_cause}"),
        ),
    }
}

fn not_public_error(request: &Request, plugin: &str) -> HostError {
    let reason = format!(
        "a wildcard grants only public addresses; \
         name this host itself in plugins.{plugin}.allow.http"
    );
    request.error(ErrorKind::Denied, &reason)
}
