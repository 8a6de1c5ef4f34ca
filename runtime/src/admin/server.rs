//! Accepts connections, within limits that keep the API from using up the host's file descriptors
//! or memory.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;
use tower_http::timeout::RequestBodyTimeoutLayer;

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

/// The open connections, oldest first.
#[derive(Default)]
struct Connections {
    open: VecDeque<Connection>,
    any_closed: Arc<Notify>,
}

#[derive(Clone, Default)]
struct Connection {
    /// Asks the connection to close as soon as it has no request under way.
    evicted: CancellationToken,
    closed: CancellationToken,
}

/// Serves `router` for as long as the process runs.
pub async fn serve(listener: TcpListener, router: Router) {
    // This builds the routes once. Otherwise axum would build them for each request.
    let router = router
        .layer(RequestBodyTimeoutLayer::new(STALL_TIMEOUT))
        .with_state(());
    let mut connections = Connections::default();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        connections.make_room().await;
        connections.start(socket, router.clone());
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

    fn start(&mut self, socket: TcpStream, router: Router) {
        let connection = Connection::default();
        let any_closed = self.any_closed.clone();
        self.open.push_back(connection.clone());
        tokio::spawn(async move {
            let mark_closed = connection.closed.drop_guard();
            serve_connection(socket, router, connection.evicted).await;
            drop(mark_closed);
            any_closed.notify_waiters();
        });
    }
}

/// Answers a connection's requests until it closes. Errors are not logged, because each is only a
/// client's timeout or broken connection.
async fn serve_connection(socket: TcpStream, router: Router, evicted: CancellationToken) {
    let mut socket = TimeoutStream::new(socket);
    socket.set_write_timeout(Some(STALL_TIMEOUT));
    let serving = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .serve_connection(
            TokioIo::new(Box::pin(socket)),
            TowerToHyperService::new(router),
        );
    let mut serving = std::pin::pin!(serving);
    tokio::select! {
        biased;
        _ = &mut serving => return,
        () = evicted.cancelled() => serving.as_mut().graceful_shutdown(),
    }
    let _ = serving.await;
}
