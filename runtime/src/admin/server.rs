//! Accepts connections, within limits that keep the API from using up the host's file descriptors
//! or memory.

use std::{collections::VecDeque, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, http::Request};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustix::process::{Resource, getrlimit};
use rustls::ServerConfig;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Notify,
};
use tokio_io_timeout::TimeoutStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::sync::CancellationToken;
use tower_http::timeout::RequestBodyTimeoutLayer;

use super::auth::Peer;
use crate::host::Host;

/// How long a client has to send a request's headers, after connecting or after the last reply.
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a client may stop sending a request's body, or stop reading a reply.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONNECTIONS: u64 = 1024;
/// The API may take one in this many of the process's file descriptors.
const DESCRIPTOR_DIVISOR: u64 = 4;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);
/// How long an evicted connection gets to close before the next oldest is evicted too.
const EVICTION_WAIT: Duration = Duration::from_millis(50);

/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;
const USE_HTTPS: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n\
    {\"success\":false,\"code\":\"use_https\",\"message\":\"this port serves only https://\"}\n";

/// The open connections, oldest first.
#[derive(Default)]
struct Connections {
    open: VecDeque<Connection>,
    any_closed: Arc<Notify>,
}

/// A connection that has just been accepted.
struct Client {
    socket: TcpStream,
    peer: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
}

#[derive(Clone, Default)]
struct Connection {
    /// Asks the connection to close as soon as it has no request under way.
    evicted: CancellationToken,
    closed: CancellationToken,
}

/// Serves the host's routes for as long as the process runs.
pub async fn serve(listener: TcpListener, host: Arc<Host>) {
    // This builds the routes once. Otherwise axum would build them for each request.
    let router = super::router(host.clone())
        .layer(RequestBodyTimeoutLayer::new(STALL_TIMEOUT))
        .with_state(());
    let mut connections = Connections::default();
    loop {
        let Ok((socket, peer)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        connections.make_room().await;
        // Each connection gets the certificate that is in effect when it opens.
        let tls = host
            .config
            .get()
            .admin
            .tls
            .as_ref()
            .map(|tls| tls.server.clone());
        connections.start(Client { socket, peer, tls }, router.clone());
    }
}

impl Connections {
    /// Waits until there is room for another connection. At the limit, the oldest connections are
    /// evicted, so that idle clients cannot lock out a probe.
    async fn make_room(&mut self) {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let limit = (descriptors / DESCRIPTOR_DIVISOR).clamp(1, MAX_CONNECTIONS);
        loop {
            self.open
                .retain(|connection| !connection.closed.is_cancelled());
            if (self.open.len() as u64) < limit {
                return;
            }
            if let Some(oldest) = self
                .open
                .iter()
                .find(|connection| !connection.evicted.is_cancelled())
            {
                oldest.evicted.cancel();
            }
            let _ = tokio::time::timeout(EVICTION_WAIT, self.any_closed.notified()).await;
        }
    }

    fn start(&mut self, client: Client, router: Router) {
        let connection = Connection::default();
        let any_closed = self.any_closed.clone();
        self.open.push_back(connection.clone());
        tokio::spawn(async move {
            let mark_closed = connection.closed.drop_guard();
            serve_client(client, router, connection.evicted).await;
            drop(mark_closed);
            any_closed.notify_waiters();
        });
    }
}

async fn serve_client(client: Client, router: Router, evicted: CancellationToken) {
    let peer = Peer(client.peer.ip());
    let Some(tls) = client.tls else {
        return serve_connection(client.socket, peer, router, evicted).await;
    };
    let handshake = tokio::time::timeout(HEADER_TIMEOUT, Box::pin(handshake(client.socket, tls)));
    if let Some(Ok(Ok(stream))) = evicted.run_until_cancelled(handshake).await {
        Box::pin(serve_connection(stream, peer, router, evicted)).await;
    }
}

/// A client that speaks plain HTTP is told so, because its own error would not say what is wrong.
async fn handshake(
    mut socket: TcpStream,
    tls: Arc<ServerConfig>,
) -> std::io::Result<TlsStream<TcpStream>> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    if first == [TLS_HANDSHAKE] {
        return TlsAcceptor::from(tls).accept(socket).await;
    }
    socket.write_all(USE_HTTPS).await?;
    socket.shutdown().await?;
    // Closing a socket with unread bytes would reset it, and the client could lose the answer.
    while socket.read(&mut [0; 1024]).await? > 0 {}
    Err(std::io::ErrorKind::InvalidData.into())
}

/// Answers a connection's requests until it closes. Errors are not logged, because each is only a
/// client's timeout or broken connection.
async fn serve_connection(
    socket: impl AsyncRead + AsyncWrite,
    peer: Peer,
    router: Router,
    evicted: CancellationToken,
) {
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer);
        routes.call(request)
    });
    let mut socket = TimeoutStream::new(socket);
    socket.set_write_timeout(Some(STALL_TIMEOUT));
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .serve_connection(TokioIo::new(Box::pin(socket)), service);
    let mut serving = std::pin::pin!(serving);
    tokio::select! {
        biased;
        _ = &mut serving => return,
        () = evicted.cancelled() => serving.as_mut().graceful_shutdown(),
    }
    let _ = serving.await;
}
