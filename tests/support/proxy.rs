//! A loopback proxy in front of one of the tests' own servers.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp},
    sync::watch,
};

/// A TCP proxy with which a test can cut, stall, count or alter the connections to a server.
pub struct Proxy {
    /// The server's URL, with the proxy's port.
    pub url: String,
    state: Arc<watch::Sender<State>>,
    connections: Arc<Mutex<Connections>>,
}

/// Counts of the connections that a proxy has accepted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Connections {
    /// The number of connections so far.
    pub total: usize,
    /// The largest number of connections that were open at the same time.
    pub max_concurrent: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The proxy forwards bytes.
    Up,
    /// Connections stay open, but the proxy forwards nothing.
    Stalled,
    /// The proxy cuts every connection.
    Down,
}

impl Proxy {
    /// Starts a proxy to the server at `url`. It runs until the test ends, even if it is dropped.
    pub async fn to(url: &str) -> Self {
        Self::rewriting(url, |byte| byte).await
    }

    /// Starts a proxy that passes each byte from a client through `rewrite`.
    pub async fn rewriting(url: &str, rewrite: fn(u8) -> u8) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut url = url::Url::parse(url).unwrap();
        let server = url.socket_addrs(|| None).unwrap()[0];
        url.set_port(Some(listener.local_addr().unwrap().port()))
            .unwrap();
        let proxy = Self {
            url: url.into(),
            state: Arc::new(watch::Sender::new(State::Up)),
            connections: Arc::default(),
        };
        let state = proxy.state.clone();
        let connections = proxy.connections.clone();
        tokio::spawn(async move {
            let mut open = Vec::new();
            while let Ok((client, _)) = listener.accept().await {
                let connection = relay(client, server, rewrite, state.subscribe());
                open.push(tokio::spawn(connection));
                open.retain(|connection| !connection.is_finished());
                let mut connections = connections.lock().unwrap();
                connections.total += 1;
                connections.max_concurrent = connections.max_concurrent.max(open.len());
            }
        });
        proxy
    }

    /// Returns the counts of the connections that the proxy has accepted so far.
    pub fn connections(&self) -> Connections {
        *self.connections.lock().unwrap()
    }

    /// Brings the proxy up or takes it down. While it is down, it cuts every connection.
    pub fn set_up(&self, is_up: bool) {
        self.state
            .send_replace(if is_up { State::Up } else { State::Down });
    }

    /// Keeps every connection open, but forwards nothing until [`set_up`](Self::set_up) is called.
    pub fn stall(&self) {
        self.state.send_replace(State::Stalled);
    }
}

/// Relays one client's connection, until either side closes it or the proxy goes down.
async fn relay(
    client: TcpStream,
    server: SocketAddr,
    rewrite: fn(u8) -> u8,
    state: watch::Receiver<State>,
) {
    let Ok(server) = TcpStream::connect(server).await else {
        return;
    };
    let _ = client.set_nodelay(true);
    let _ = server.set_nodelay(true);
    let (from_client, to_client) = client.into_split();
    let (from_server, to_server) = server.into_split();
    let mut down_watcher = state.clone();
    tokio::select! {
        biased;
        _ = down_watcher.wait_for(|state| *state == State::Down) => {}
        () = forward(from_client, to_server, rewrite, state.clone()) => {}
        () = forward(from_server, to_client, |byte| byte, state) => {}
    }
}

/// Copies bytes in one direction, and holds them back while the proxy is not up.
async fn forward(
    mut from: tcp::OwnedReadHalf,
    mut to: tcp::OwnedWriteHalf,
    rewrite: impl Fn(u8) -> u8,
    mut state: watch::Receiver<State>,
) {
    let mut buffer = vec![0; 65536];
    loop {
        let read = from.read(&mut buffer).await.unwrap_or(0);
        for byte in &mut buffer[..read] {
            *byte = rewrite(*byte);
        }
        let is_up = state.wait_for(|state| *state == State::Up).await.is_ok();
        if read == 0 || !is_up || to.write_all(&buffer[..read]).await.is_err() {
            return;
        }
    }
}
