//! Reaching a host that a wildcard grants, through a proxy.
//!
//! If the proxy were given the host's name, it could resolve that to an internal address. So the
//! name is resolved and checked here, and the proxy is asked to `CONNECT` to the address itself.

use std::net::IpAddr;

use http::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::{
    client::legacy::{
        Client,
        connect::{HttpConnector, proxy::Tunnel},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::{ServiceExt, service_fn, util::BoxCloneSyncService};
use url::Url;

use super::{
    client::{BoxError, CONNECT_TIMEOUT, resolve_allowed},
    oauth2::basic_authorization,
};

type Connector = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

/// A client whose every connection is a tunnel to an address that has been checked.
#[derive(Debug)]
pub struct TunnelClient(Client<HttpsConnector<Connector>, reqwest::Body>);

impl TunnelClient {
    pub fn new(
        proxy: &Url,
        tls: rustls::ClientConfig,
        is_allowed: fn(IpAddr) -> bool,
    ) -> Result<Self, BoxError> {
        let proxy_address = proxy.origin().ascii_serialization().parse()?;
        let mut tunnel = Tunnel::new(proxy_address, HttpConnector::new());
        let user = percent_decode_str(proxy.username()).decode_utf8()?;
        let password = percent_decode_str(proxy.password().unwrap_or_default()).decode_utf8()?;
        if let Some(header) = basic_authorization(&user, &password).filter(|_| !user.is_empty()) {
            tunnel = tunnel.with_auth(header);
        }
        let connector = Connector::new(service_fn(move |target: Uri| {
            let connecting = connect(tunnel.clone(), target, is_allowed);
            async { tokio::time::timeout(CONNECT_TIMEOUT, connecting).await? }
        }));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(HttpsConnector::from((connector, tls)));
        Ok(Self(client))
    }

    pub async fn send(&self, request: reqwest::Request) -> Result<reqwest::Response, BoxError> {
        let response = self.0.request(request.try_into()?).await?;
        Ok(response.map(reqwest::Body::wrap).into())
    }
}

/// Opens a tunnel to the first of the target's allowed addresses that the proxy can reach.
async fn connect(
    tunnel: Tunnel<HttpConnector>,
    target: Uri,
    is_allowed: fn(IpAddr) -> bool,
) -> Result<TokioIo<TcpStream>, BoxError> {
    let host = target.host().unwrap_or_default().trim_matches(['[', ']']);
    let default_port = if target.scheme_str() == Some("http") {
        80
    } else {
        443
    };
    let port = target.port_u16().unwrap_or(default_port);
    let mut last_error = BoxError::from("it has no address");
    for address in resolve_allowed(host, port, is_allowed).await? {
        let destination: Uri = format!("http://{address}").parse()?;
        match tunnel.clone().oneshot(destination).await {
            Ok(stream) => return Ok(stream),
            Err(error) => last_error = error.into(),
        }
    }
    Err(last_error)
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };

    use super::*;
    use crate::{config::TlsFiles, tls};

    /// Reads the head of one request, in lower case, and sends `response`.
    async fn answer(stream: &mut BufReader<TcpStream>, response: &str) -> String {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
        }
        stream.write_all(response.as_bytes()).await.unwrap();
        head.to_lowercase()
    }

    /// No public address can be reached here, so the test allows loopback in its place.
    #[tokio::test]
    async fn the_proxy_gets_the_checked_address_and_only_the_server_gets_the_name() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let proxy = format!("http://me:a%40b@{address}").parse().unwrap();
        let tls = tls::client_config(&TlsFiles::default(), tls::HostName::Checked).unwrap();
        let is_allowed = |address: IpAddr| address.is_ipv4() && address.is_loopback();
        let client = TunnelClient::new(&proxy, tls, is_allowed).unwrap();
        let port = address.port();
        let url = format!("http://localhost:{port}/a").parse().unwrap();
        let serve = async {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let to_proxy = answer(&mut stream, "HTTP/1.1 200 OK\r\n\r\n").await;
            let to_server = answer(
                &mut stream,
                "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi",
            )
            .await;
            (to_proxy, to_server)
        };

        let request = reqwest::Request::new(http::Method::GET, url);
        let (response, (to_proxy, to_server)) = tokio::join!(client.send(request), serve);

        assert_eq!(response.unwrap().text().await.unwrap(), "hi");
        assert!(
            to_proxy.starts_with(&format!("connect 127.0.0.1:{port} ")),
            "{to_proxy}"
        );
        assert!(
            to_proxy.contains("proxy-authorization: basic bwu6yubi"),
            "{to_proxy}"
        );
        assert!(!to_proxy.contains("localhost"));
        assert!(to_server.starts_with("get /a "), "{to_server}");
        assert!(to_server.contains(&format!("host: localhost:{port}")));
        assert!(!to_server.contains("proxy-authorization"));
    }
}
