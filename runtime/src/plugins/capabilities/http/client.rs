//! The pooled clients behind the gate. One of them can connect only to public addresses.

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

static TO_ANY: LazyLock<Result<Client, String>> = LazyLock::new(|| client(Reach::AnyAddress));
static TO_PUBLIC: LazyLock<Result<Client, String>> =
    LazyLock::new(|| client(Reach::PublicAddresses));

#[derive(Debug, thiserror::Error)]
#[error("it has no public address")]
struct NotPublic;

/// The client connects to exactly what this returns, so a name cannot change between the check and its use.
struct OnlyPublic;

impl Resolve for OnlyPublic {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let public: Vec<_> = found.filter(|address| is_public(address.ip())).collect();
            if public.is_empty() {
                Err(NotPublic.into())
            } else {
                Ok(Box::new(public.into_iter()) as Addrs)
            }
        })
    }
}

/// Builds the clients now. They read the system's certificates once, which fails when no file descriptor is free.
pub fn prepare() {
    LazyLock::force(&TO_ANY);
    LazyLock::force(&TO_PUBLIC);
}

/// A proxy would resolve names out of our sight, so there is none.
fn client(reach: Reach) -> Result<Client, String> {
    let builder = Client::builder()
        .tls_backend_preconfigured(tls::public_client_config()?)
        .no_proxy()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .user_agent(concat!("wharfage/", env!("CARGO_PKG_VERSION")));
    let builder = if reach == Reach::AnyAddress {
        builder
    } else {
        builder.dns_resolver(OnlyPublic)
    };
    builder.build().map_err(|error| text::causes(&error))
}

pub async fn send(
    request: &Request,
    reach: Reach,
    plugin: &str,
) -> Result<reqwest::Response, HostError> {
    // An address in the URL is never shown to the resolver.
    let address = match request.url.host() {
        Some(Host::Ipv4(address)) => Some(IpAddr::from(address)),
        Some(Host::Ipv6(address)) => Some(address.into()),
        _ => None,
    };
    let client = match reach {
        Reach::AnyAddress => &TO_ANY,
        Reach::PublicAddresses if address.is_none_or(is_public) => &TO_PUBLIC,
        Reach::PublicAddresses => return Err(not_public(request, plugin)),
    };
    let client = client
        .as_ref()
        .map_err(|why| request.error(ErrorKind::Other, why))?;
    let mut builder = client
        .request(request.method.clone(), request.url.clone())
        .headers(request.headers.clone());
    if request.body.is_empty() && !request.method.is_safe() {
        builder = builder.header(http::header::CONTENT_LENGTH, 0);
    }
    let builder = request
        .timeout
        .into_iter()
        .fold(builder, |builder, timeout| builder.timeout(timeout));
    builder
        .body(request.body.clone())
        .send()
        .await
        .map_err(|error| explain(request, error, plugin))
}

pub fn explain(request: &Request, error: reqwest::Error, plugin: &str) -> HostError {
    let causes = std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source());
    match causes.last().unwrap_or(&error) {
        root if root.is::<NotPublic>() => not_public(request, plugin),
        root if error.is_builder() => request.error(ErrorKind::Invalid, &root.to_string()),
        root if error.is_connect() => {
            request.error(ErrorKind::Unavailable, &format!("cannot connect: {root}"))
        }
        _ if error.is_timeout() => request.error(ErrorKind::TimedOut, "timed out"),
        root => request.error(
            ErrorKind::TimedOut,
            &format!("the connection ended before the answer: {root}"),
        ),
    }
}

fn not_public(request: &Request, plugin: &str) -> HostError {
    let why = format!(
        "a wildcard grants only public addresses; name this host itself in plugins.{plugin}.allow.http"
    );
    request.error(ErrorKind::Denied, &why)
}
