//! Opens connections to the broker, and replaces those that are lost. lapin's own recovery stays
//! off.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_rs::{Runtime, Tokio, util::RuntimeParts};
use lapin::{
    AsyncTcpStream, Channel, Connection, ConnectionProperties, ErrorKind,
    tcp::RustlsConnector,
    uri::{AMQPScheme, AMQPUri},
};
use tokio::sync::{Mutex, oneshot};

use super::{
    BrokerError,
    frames::{Filter, ReturnedStamps},
    inbox::Inbox,
    stream::{FilteredReactor, FilteredStream},
};
use crate::{config, model::text, tls, tls::HostName};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// The limit for any one request. It allows for a quorum queue, which takes some seconds to elect a
/// leader.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const HEARTBEAT_SECONDS: u16 = 15;
/// For this long after a failed attempt to connect, the callers that queued behind the attempt
/// share its error.
const MIN_RECONNECT_INTERVAL: Duration = Duration::from_millis(100);

// These are AMQP reply codes.
const ACCESS_REFUSED: u16 = 403;
const NOT_ALLOWED: u16 = 530;

/// The broker's addresses and TLS settings, from which it opens connections.
pub struct Connector {
    settings: parking_lot::RwLock<Arc<Settings>>,
    /// The index of the URL that answered last, which is tried first.
    preferred: AtomicUsize,
}

struct Settings {
    config: config::Broker,
    uris: Vec<AMQPUri>,
    /// This is `None` if no URL uses TLS.
    tls: Option<RustlsConnector>,
}

/// An open connection. Dropping it cuts the socket, and the broker then requeues the deliveries
/// that were not acknowledged.
pub struct Session {
    pub connection: Connection,
    pub returned_stamps: ReturnedStamps,
    pub inbox: Arc<Inbox>,
    /// The number of channels that have been opened on it, or reserved by its [`LazySession`].
    channels_opened: AtomicUsize,
    /// Dropping this makes the [`FilteredStream`] fail, which ends the connection.
    _disconnect: oneshot::Sender<()>,
}

impl Connector {
    pub fn new(config: &config::Broker) -> Result<Self, BrokerError> {
        Ok(Self {
            settings: Arc::new(Settings::new(config)?).into(),
            preferred: AtomicUsize::new(0),
        })
    }

    /// Makes later connections use new credentials. The open connections stay.
    pub fn reconfigure(&self, config: &config::Broker) -> Result<(), BrokerError> {
        if self.settings.read().config != *config {
            *self.settings.write() = Arc::new(Settings::new(config)?);
        }
        Ok(())
    }

    /// Connects to the first URL that works. The broker shows `purpose` in the connection's name.
    pub async fn open(&self, purpose: &str) -> Result<Session, BrokerError> {
        let settings = self.settings.read().clone();
        let mut failures = Vec::new();
        let preferred = self.preferred.load(Relaxed);
        for offset in 0..settings.uris.len() {
            let index = (preferred + offset) % settings.uris.len();
            let uri = &settings.uris[index];
            let timeout = uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
            let why = match tokio::time::timeout(timeout, settings.open_uri(uri, purpose)).await {
                Ok(Ok(session)) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(session);
                }
                Ok(Err(error)) => describe_failure(uri, &error),
                Err(_) => format!("no answer within {}", text::duration(timeout)),
            };
            failures.push(format!(
                "{}:{}: {why}",
                uri.authority.host, uri.authority.port
            ));
        }
        Err(BrokerError::Connect(failures.join("; nor to ")))
    }
}

impl Settings {
    fn new(config: &config::Broker) -> Result<Self, BrokerError> {
        let mut uris = Vec::new();
        for url in &config.urls {
            uris.push(parse_url(url)?);
        }
        let mut tls = None;
        if uris.iter().any(|uri| uri.scheme == AMQPScheme::AMQPS) {
            let client_config = tls::client_config(&config.tls, HostName::Checked)
                .map_err(|why| BrokerError::Connect(format!("the broker: {why}")))?;
            tls = Some(RustlsConnector::from(client_config));
        }
        Ok(Self {
            config: config.clone(),
            uris,
            tls,
        })
    }

    async fn open_uri(&self, uri: &AMQPUri, purpose: &str) -> lapin::Result<Session> {
        let host = &uri.authority.host;
        let tokio = Runtime::tokio_current();
        let mut socket = AsyncTcpStream::connect(
            &tokio,
            tokio.to_socket_addrs((host.clone(), uri.authority.port)),
        )
        .await?;
        if let Some(tls) = &self.tls
            && uri.scheme == AMQPScheme::AMQPS
        {
            socket = socket.into_rustls(tls, host).await?;
        }
        let returned_stamps = ReturnedStamps::default();
        let inbox = Arc::new(Inbox::default());
        let (disconnect, on_disconnect) = oneshot::channel();
        let filter = Filter::new(returned_stamps.clone());
        let stream = FilteredStream::new(socket, filter, inbox.clone(), on_disconnect);
        // lapin wants a function that it can call repeatedly, but there is only this one stream.
        let stream = parking_lot::Mutex::new(Some(stream));
        let connect = async move |_, _| match stream.lock().take() {
            Some(stream) => Ok(AsyncTcpStream::Plain(stream)),
            None => Err(std::io::Error::from(std::io::ErrorKind::NotConnected).into()),
        };
        let runtime = Runtime::new(RuntimeParts::new(
            Tokio::current(),
            FilteredReactor(Tokio::current()),
        ));
        let properties = ConnectionProperties::default()
            .with_connection_name(format!("wharfage: {purpose}").into());
        let connection = Connection::connector(uri.clone(), runtime, connect, properties).await?;
        Ok(Session {
            connection,
            returned_stamps,
            inbox,
            channels_opened: AtomicUsize::new(0),
            _disconnect: disconnect,
        })
    }
}

fn parse_url(url: &config::Secret) -> Result<AMQPUri, BrokerError> {
    let mut uri: AMQPUri = url
        .expose()
        .parse()
        .map_err(|why| BrokerError::Connect(format!("the broker: its URL is wrong: {why}")))?;
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    // Strictly, a URL that ends in a slash names the empty virtual host. Nobody means that.
    if uri.vhost.is_empty() {
        uri.vhost.push('/');
    }
    Ok(uri)
}

/// Says why a connection could not be opened, in terms of the URL that the user wrote.
fn describe_failure(uri: &AMQPUri, error: &lapin::Error) -> String {
    let user = &uri.authority.userinfo.username;
    match error.kind() {
        ErrorKind::ProtocolError(refusal) if refusal.get_id() == ACCESS_REFUSED => {
            format!("the password of user \"{user}\" is wrong, or there is no such user")
        }
        ErrorKind::ProtocolError(refusal) if refusal.get_id() == NOT_ALLOWED => {
            format!(
                "user \"{user}\" cannot open the virtual host \"{}\": {}",
                uri.vhost,
                refusal.get_message()
            )
        }
        ErrorKind::IOError(error) => error.to_string(),
        _ => error.to_string(),
    }
}

impl Session {
    pub fn is_open(&self) -> bool {
        self.connection.status().connected()
    }

    /// Returns whether every channel id has been used. An id cannot be used twice: lapin keeps a
    /// closed channel's error under its id, and would give that error to the next channel with the
    /// same id.
    pub fn is_out_of_channels(&self) -> bool {
        self.has_fewer_channels_left_than(1)
    }

    pub fn has_fewer_channels_left_than(&self, needed: usize) -> bool {
        self.channels_opened.load(Relaxed) + needed
            > usize::from(self.connection.configuration().channel_max())
    }

    /// Opens a channel on a session that belongs to no [`LazySession`].
    pub async fn channel(&self) -> Result<Channel, BrokerError> {
        self.channels_opened.fetch_add(1, Relaxed);
        with_timeout(self.connection.create_channel()).await
    }

    /// Closes the connection once the requests that are on it have ended.
    async fn close_when_unused(self: Arc<Self>) {
        while self.is_open() && Arc::strong_count(&self) > 1 {
            tokio::time::sleep(CLOSE_TIMEOUT).await;
        }
        self.close().await;
    }

    pub async fn close(&self) {
        // A failure does not matter, because the socket is cut next in any case.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.connection.close(200, "OK".into())).await;
    }
}

/// Waits for the broker's answer to `request`, for at most [`REQUEST_TIMEOUT`].
pub async fn with_timeout<T, E: Into<BrokerError>>(
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, BrokerError> {
    tokio::time::timeout(REQUEST_TIMEOUT, request)
        .await
        .map_err(|_| BrokerError::Timeout(REQUEST_TIMEOUT))?
        .map_err(Into::into)
}

/// A shared connection that is opened on demand. It is replaced when it has been lost, or has run
/// out of channels.
pub struct LazySession {
    connector: Arc<Connector>,
    purpose: &'static str,
    state: Mutex<State>,
}

enum State {
    Unused,
    Opened(Arc<Session>),
    Failed(Instant, BrokerError),
}

impl LazySession {
    pub fn new(connector: Arc<Connector>, purpose: &'static str) -> Self {
        Self {
            connector,
            purpose,
            state: Mutex::new(State::Unused),
        }
    }

    /// Opens a channel, and returns it with the connection that it is on.
    pub async fn channel(&self) -> Result<(Arc<Session>, Channel), BrokerError> {
        let session = self.reserve_channel().await?;
        let channel = with_timeout(session.connection.create_channel()).await?;
        Ok((session, channel))
    }

    /// Returns a connection on which the caller may open one channel.
    pub async fn reserve_channel(&self) -> Result<Arc<Session>, BrokerError> {
        let mut state = self.state.lock().await;
        let session = match &*state {
            State::Opened(session) if session.is_open() && !session.is_out_of_channels() => {
                session.clone()
            }
            State::Failed(when, error) if when.elapsed() < MIN_RECONNECT_INTERVAL => {
                return Err(error.clone());
            }
            _ => {
                let opened = self.connector.open(self.purpose).await.map(Arc::new);
                let next = match &opened {
                    Ok(session) => State::Opened(session.clone()),
                    Err(error) => State::Failed(Instant::now(), error.clone()),
                };
                if let State::Opened(previous) = std::mem::replace(&mut *state, next) {
                    tokio::spawn(previous.close_when_unused());
                }
                opened?
            }
        };
        session.channels_opened.fetch_add(1, Relaxed);
        Ok(session)
    }

    /// Returns the latest connection, unless there is none or it is being opened.
    pub fn current(&self) -> Option<Arc<Session>> {
        match &*self.state.try_lock().ok()? {
            State::Opened(session) => Some(session.clone()),
            _ => None,
        }
    }

    pub async fn close(&self) {
        if let Some(session) = self.current() {
            session.close().await;
        }
    }
}
