//! Servers that stand before a mock HTTP server: one that adds TLS, and an HTTP proxy.

use std::sync::Arc;

use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use super::{Authority, MockHttpServer};

/// Serves `web` over TLS, with a certificate of `authority` for 127.0.0.1, and only to clients that
/// have a certificate of the same authority. Returns the base URL.
pub async fn with_mutual_tls(web: &MockHttpServer, authority: &Authority) -> String {
    let parse = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let provider = Arc::new(aws_lc_rs::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(parse(&authority.pem())).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let own = authority.sign("127.0.0.1");
    let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier.build().unwrap())
        .with_single_cert(vec![parse(&own.pem)], key)
        .unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let port = web.port;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let accepting = acceptor.accept(client);
            tokio::spawn(async move {
                let mut client = accepting.await?;
                let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    url
}

/// An HTTP proxy that takes every host name to mean 127.0.0.1.
pub struct HttpProxy {
    pub port: u16,
    heads: Arc<Mutex<Vec<String>>>,
}

impl HttpProxy {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            heads: Arc::default(),
        };
        let heads = proxy.heads.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(BufReader::new(client), heads.clone()));
            }
        });
        proxy
    }

    /// Returns the head of the first request on each connection.
    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().clone()
    }
}

async fn relay(
    mut client: BufReader<TcpStream>,
    heads: Arc<Mutex<Vec<String>>>,
) -> std::io::Result<()> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > 2 {}
    heads.lock().push(head.clone());
    let target = head
        .split(' ')
        .nth(1)
        .unwrap()
        .trim_start_matches("http://");
    let port: u16 = target.split([':', '/']).nth(1).unwrap().parse().unwrap();
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    if head.starts_with("CONNECT") {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(head.as_bytes()).await?;
    }
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
