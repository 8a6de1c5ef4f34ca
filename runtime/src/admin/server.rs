//! Accepting connections, within limits that keep the API from using up the host's file descriptors or memory.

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

/// The time that a client has to send a request's headers, from connecting or from the last reply.
const HEADER_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a client may stop sending a request's body, or stop reading a reply.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_CONNECTIONS: u64 = 1024;
/// The API may take one in this many of the process's file descriptors.
const SHARE_OF_DESCRIPTORS: u64 = 4;
/// The pause after a failed accept, and the time that a connection gets to make way for a new one.
const PAUSE: Duration = Duration::from_millis(50);

/// The open connections, oldest first.
#[derive(Default)]
struct Connections {
    open: VecDeque<Connection>,
    one_closed: Arc<Notify>,
}

#[derive(Clone, Default)]
struct Connection {
    /// Asks it to close as soon as it has no request under way.
    dismissed: CancellationToken,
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
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        connections.make_room().await;
        connections.start(socket, router.clone());
    }
}

impl Connections {
    /// At the cap, the oldest connections make way, so that idle clients cannot lock out a probe.
    async fn make_room(&mut self) {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let cap = (descriptors / SHARE_OF_DESCRIPTORS).clamp(1, MOST_CONNECTIONS);
        loop {
            self.open
                .retain(|connection| !connection.closed.is_cancelled());
            if (self.open.len() as u64) < cap {
                return;
            }
            if let Some(oldest) = self
                .open
                .iter()
                .find(|connection| !connection.dismissed.is_cancelled())
            {
                oldest.dismissed.cancel();
            }
            let _ = tokio::time::timeout(PAUSE, self.one_closed.notified()).await;
        }
    }

    fn start(&mut self, socket: TcpStream, router: Router) {
        let connection = Connection::default();
        let one_closed = self.one_closed.clone();
        self.open.push_back(connection.clone());
        tokio::spawn(async move {
            let closing = connection.closed.drop_guard();
            answer_requests(socket, router, connection.dismissed).await;
            drop(closing);
            one_closed.notify_waiters();
        });
    }
}

/// An error here is the client's own timeout or broken connection, which is not worth a line in the log.
async fn answer_requests(socket: TcpStream, router: Router, dismissed: CancellationToken) {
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
        () = dismissed.cancelled() => serving.as_mut().graceful_shutdown(),
    }
    let _ = serving.await;
}
