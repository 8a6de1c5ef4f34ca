//! A loopback proxy in front of one of the tests' own servers.

use std::sync::Arc;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

pub struct Proxy {
    /// The server's URL, with the proxy's port.
    pub url: String,
    is_up: Arc<watch::Sender<bool>>,
}

impl Proxy {
    pub async fn to(url: &str) -> Self {
        Self::rewriting(url, |byte| byte).await
    }

    /// Passes each byte from a client through `rewrite`.
    pub async fn rewriting(url: &str, rewrite: fn(u8) -> u8) -> Self {
        let (listener, mut url) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), url::Url::parse(url).unwrap());
        let server = url.socket_addrs(|| None).unwrap()[0];
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let proxy = Self { url: url.into(), is_up: Arc::new(watch::Sender::new(true)) };
        let is_up = proxy.is_up.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut is_up = is_up.subscribe();
                tokio::spawn(async move {
                    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                        (client.into_split(), TcpStream::connect(server).await.unwrap().into_split());
                    let upstream = async {
                        let mut buffer = vec![0; 65536];
                        while let Ok(read @ 1..) = from_client.read(&mut buffer).await
                            && to_server
                                .write_all(&buffer[..read].iter().copied().map(rewrite).collect::<Vec<_>>())
                                .await
                                .is_ok()
                        {}
                    };
                    tokio::select! {
                        biased;
                        _ = is_up.wait_for(|is_up| !is_up) => {}
                        () = upstream => {}
                        _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
                    }
                });
            }
        });
        proxy
    }

    /// While it is down, it cuts every connection.
    pub fn set_up(&self, is_up: bool) {
        self.is_up.send_replace(is_up);
    }
}
