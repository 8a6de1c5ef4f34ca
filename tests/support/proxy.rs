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

pub struct Proxy {
    /// The server's URL, with the proxy's port.
    pub url: String,
    state: Arc<watch::Sender<State>>,
    connections: Arc<Mutex<Connections>>,
}

/// Counts of the connections that a proxy has accepted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Connections {
    pub in_all: usize,
    pub most_at_once: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Up,
    Stalled,
    Down,
}

impl Proxy {
    pub async fn to(url: &str) -> Self {
        Self::rewriting(url, |byte| byte).await
    }

    /// Passes each byte from a client through `rewrite`.
    pub async fn rewriting(url: &str, rewrite: fn(u8) -> u8) -> Self {
        let (listener, mut url) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            url::Url::parse(url).unwrap(),
        );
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
                open.push(tokio::spawn(connect(
                    client,
                    server,
                    rewrite,
                    state.subscribe(),
                )));
                open.retain(|connection| !connection.is_finished());
                let mut connections = connections.lock().unwrap();
                connections.in_all += 1;
                connections.most_at_once = connections.most_at_once.max(open.len());
            }
        });
        proxy
    }

    pub fn connections(&self) -> Connections {
        *self.connections.lock().unwrap()
    }

    /// While it is down, it cuts every connection.
    pub fn set_up(&self, is_up: bool) {
        self.state
            .send_replace(if is_up { State::Up } else { State::Down });
    }

    /// Keeps every connection open, and passes nothing until it is set up or down.
    pub fn stall(&self) {
        self.state.send_replace(State::Stalled);
    }
}

async fn connect(
    client: TcpStream,
    server: SocketAddr,
    rewrite: fn(u8) -> u8,
    state: watch::Receiver<State>,
) {
    let Ok(server) = TcpStream::connect(server).await else {
        return;
    };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let mut cut = state.clone();
    tokio::select! {
        biased;
        _ = cut.wait_for(|state| *state == State::Down) => {}
        () = pass(from_client, to_server, rewrite, state.clone()) => {}
        () = pass(from_server, to_client, |byte| byte, state) => {}
    }
}

async fn pass(
    mut from: tcp::OwnedReadHalf,
    mut to: tcp::OwnedWriteHalf,
    rewrite: impl Fn(u8) -> u8,
    mut state: watch::Receiver<State>,
) {
    let mut buffer = vec![0; 65536];
    loop {
        let read = from.read(&mut buffer).await.unwrap_or(0);
        buffer[..read]
            .iter_mut()
            .for_each(|byte| *byte = rewrite(*byte));
        let is_up = state.wait_for(|state| *state == State::Up).await.is_ok();
        if read == 0 || !is_up || to.write_all(&buffer[..read]).await.is_err() {
            return;
        }
    }
}
