//! A front for the mock Kafka cluster, which adds what the mock lacks: TLS, a SASL PLAIN login, and
//! looking up an offset by time. With the user `$ConnectionString`, it stands in for Event Hubs.

use std::{io, sync::Arc};

use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use super::{Authority, Kafka};

// These are the numbers of Kafka's requests, and of one of its errors.
const LIST_OFFSETS: i16 = 2;
const SASL_HANDSHAKE: i16 = 17;
const API_VERSIONS: i16 = 18;
const SASL_AUTHENTICATE: i16 = 36;
const AUTHENTICATION_FAILED: i16 = 58;

/// A server that passes requests on to the cluster, once a client has logged in.
pub struct KafkaFront {
    pub port: u16,
    /// The authority of the front's certificate, as PEM.
    pub ca: String,
    shared: Arc<Shared>,
}

struct Shared {
    own_port: u16,
    cluster_port: u16,
    /// The only login that is accepted, as SASL PLAIN writes it.
    login: Mutex<String>,
    /// A time in epoch milliseconds, and the offset of the first record that is not older.
    offset_at: Mutex<Option<(i64, i64)>>,
}

impl KafkaFront {
    /// Starts a front that accepts no login yet. It runs until the test ends.
    pub async fn to(kafka: &Kafka) -> Self {
        let authority = Authority::new();
        let certificate = authority.sign("127.0.0.1");
        let chain = CertificateDer::from_pem_slice(certificate.pem.as_bytes()).unwrap();
        let key = PrivateKeyDer::from_pem_slice(certificate.key.as_bytes()).unwrap();
        let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![chain], key)
            .unwrap();
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shared = Arc::new(Shared {
            own_port: listener.local_addr().unwrap().port(),
            cluster_port: kafka.address().rsplit_once(':').unwrap().1.parse().unwrap(),
            login: Mutex::default(),
            offset_at: Mutex::default(),
        });
        let front = Self {
            port: shared.own_port,
            ca: authority.pem(),
            shared: shared.clone(),
        };
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let handshake = acceptor.accept(socket);
                let shared = shared.clone();
                tokio::spawn(async move { shared.serve(handshake.await?).await });
            }
        });
        front
    }

    pub fn accept_login(&self, user: &str, password: &str) {
        *self.shared.login.lock() = format!("\0{user}\0{password}");
    }

    /// Makes a look-up of `time` find `offset`, in a topic that has one partition.
    pub fn set_offset_at(&self, time: i64, offset: i64) {
        *self.shared.offset_at.lock() = Some((time, offset));
    }
}

impl Shared {
    /// Answers one request after another. A request starts with its number, its version, an id for
    /// the reply to repeat, and the client's name.
    async fn serve(&self, mut client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut cluster = TcpStream::connect(("127.0.0.1", self.cluster_port)).await?;
        let mut has_logged_in = false;
        loop {
            let request = read_frame(&mut client).await?;
            let number_at = |at: usize| i16::from_be_bytes([request[at], request[at + 1]]);
            let mut reply = request[4..8].to_vec();
            match number_at(0) {
                SASL_HANDSHAKE => reply.extend(b"\0\0\0\0\0\x01\0\x05PLAIN"),
                SASL_AUTHENTICATE => {
                    let login = &request[10 + number_at(8) as usize + 4..];
                    has_logged_in = login == self.login.lock().as_bytes();
                    let error = if has_logged_in {
                        0
                    } else {
                        AUTHENTICATION_FAILED
                    };
                    reply.extend(error.to_be_bytes());
                    reply.extend(b"\0\x0bwrong login\0\0\0\0");
                }
                number if number == API_VERSIONS || has_logged_in => {
                    write_frame(&mut cluster, &request).await?;
                    reply = read_frame(&mut cluster).await?;
                    match number {
                        API_VERSIONS => offer_sasl(&mut reply, number_at(2)),
                        LIST_OFFSETS => self.fill_in_offset(&request, &mut reply),
                        _ => self.name_the_front(&mut reply),
                    }
                }
                _ => return Ok(()),
            }
            write_frame(&mut client, &reply).await?;
        }
    }

    /// Replaces the broker's address, so that the client comes back through the front.
    fn name_the_front(&self, reply: &mut [u8]) {
        let address = |port: u16| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat();
        replace(reply, &address(self.cluster_port), &address(self.own_port));
    }

    /// The mock answers a look-up by time with -1, for both the time and the offset.
    fn fill_in_offset(&self, request: &[u8], reply: &mut [u8]) {
        if let Some((time, offset)) = *self.offset_at.lock()
            && request.windows(8).any(|bytes| bytes == time.to_be_bytes())
        {
            let found = [time.to_be_bytes(), offset.to_be_bytes()].concat();
            replace(reply, &[0xff; 16], &found);
        }
    }
}

/// Adds the two SASL requests to the list of the requests that the broker knows.
fn offer_sasl(reply: &mut Vec<u8>, version: i16) {
    if reply[4..6] != [0, 0] {
        return;
    }
    // From version 3 the list's length takes one byte, and each entry ends with a byte for tags.
    let (last_byte_of_length, entry_size) = if version >= 3 { (6, 7) } else { (9, 6) };
    for (number, only_version) in [(SASL_HANDSHAKE, 1), (SASL_AUTHENTICATE, 0)] {
        let entry = [0, number as u8, 0, only_version, 0, only_version, 0];
        reply[last_byte_of_length] += 1;
        let start = last_byte_of_length + 1;
        reply.splice(start..start, entry[..entry_size].iter().copied());
    }
}

fn replace(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    if let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        bytes[at..at + new.len()].copy_from_slice(new);
    }
}

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}

async fn write_frame(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    let length = (frame.len() as u32).to_be_bytes();
    stream.write_all(&[&length, frame].concat()).await?;
    stream.flush().await
}
