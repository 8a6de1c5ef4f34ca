//! Opening connections, and opening them again. lapin's own recovery stays off.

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
    frames::{Filter, Returns},
    inbox::Inbox,
    stream::{Filtered, FilteredReactor},
};
use crate::{config, model::text, tls, tls::HostName};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// For any one request; a quorum queue that elects a leader takes some seconds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const HEARTBEAT_SECONDS: u16 = 15;
/// Callers that queued behind a failed attempt share its error.
const FAILURE_STANDS_FOR: Duration = Duration::from_millis(100);

pub struct Connector {
    uris: Vec<AMQPUri>,
    /// `None` if no URL uses TLS.
    tls: Option<RustlsConnector>,
    /// The URL that answered last, which is tried first.
    preferred: AtomicUsize,
}

/// An open connection. Dropping it cuts the socket, and the broker requeues what was unacknowledged.
pub struct Session {
    pub connection: Connection,
    pub returns: Returns,
    pub inbox: Arc<Inbox>,
    /// How many channels have been opened on it, or reserved by its [`Link`].
    channels_opened: AtomicUsize,
    _cut: oneshot::Sender<()>,
}

impl Connector {
    pub fn new(config: &config::Broker) -> Result<Self, BrokerError> {
        let parse = |url: &config::Secret| {
            let mut uri: AMQPUri = url.expose().parse().map_err(|why| {
                BrokerError::Connect(format!("the broker: its URL is wrong: {why}"))
            })?;
            uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
            // By the letter a URL that ends in a slash names the empty virtual host. Nobody means that.
            if uri.vhost.is_empty() {
                uri.vhost.push('/');
            }
            Ok(uri)
        };
        let uris: Vec<_> = config
            .urls
            .iter()
            .map(parse)
            .collect::<Result<_, BrokerError>>()?;
        let uses_tls = uris.iter().any(|uri| uri.scheme == AMQPScheme::AMQPS);
        let tls = uses_tls
            .then(|| tls::client_config(&config.tls, HostName::Checked))
            .transpose();
        let tls = tls.map_err(|why| BrokerError::Connect(format!("the broker: {why}")))?;
        Ok(Self {
            uris,
            tls: tls.map(RustlsConnector::from),
            preferred: AtomicUsize::new(0),
        })
    }

    /// Tries each URL in turn.
    pub async fn open(&self, purpose: &str) -> Result<Session, BrokerError> {
        let mut failures = Vec::new();
        for (index, uri) in self
            .uris
            .iter()
            .enumerate()
            .cycle()
            .skip(self.preferred.load(Relaxed))
            .take(self.uris.len())
        {
            let timeout = uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
            let why = match tokio::time::timeout(timeout, self.open_uri(uri, purpose)).await {
                Ok(Ok(session)) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(session);
                }
                Ok(Err(error)) => explain(uri, &error),
                Err(_) => format!("no answer within {}", text::duration(timeout)),
            };
            failures.push(format!(
                "{}:{}: {why}",
                uri.authority.host, uri.authority.port
            ));
        }
        Err(BrokerError::Connect(failures.join("; nor to ")))
    }

    async fn open_uri(&self, uri: &AMQPUri, purpose: &str) -> lapin::Result<Session> {
        let host = &uri.authority.host;
        let tokio = Runtime::tokio_current();
        let mut socket = AsyncTcpStream::connect(
            &tokio,
            tokio.to_socket_addrs((host.clone(), uri.authority.port)),
        )
        .await?;
        if let Some(tls) = self
            .tls
            .as_ref()
            .filter(|_| uri.scheme == AMQPScheme::AMQPS)
        {
            socket = socket.into_rustls(tls, host).await?;
        }
        let (returns, inbox, (cut, on_cut)) = (
            Returns::default(),
            Arc::new(Inbox::default()),
            oneshot::channel(),
        );
        let stream = parking_lot::Mutex::new(Some(Filtered::new(
            socket,
            Filter::new(returns.clone()),
            inbox.clone(),
            on_cut,
        )));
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
            returns,
            inbox,
            channels_opened: AtomicUsize::new(0),
            _cut: cut,
        })
    }
}

fn explain(uri: &AMQPUri, error: &lapin::Error) -> String {
    let user = &uri.authority.userinfo.username;
    match error.kind() {
        ErrorKind::ProtocolError(refusal) if refusal.get_id() == 403 => {
            format!("the password of user \"{user}\" is wrong, or there is no such user")
        }
        ErrorKind::ProtocolError(refusal) if refusal.get_id() == 530 => {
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

    /// Whether every channel id has been used. lapin keeps a closed channel's error under its id,
    /// and would give that error to the next channel with the same id.
    pub fn is_spent(&self) -> bool {
        self.has_fewer_channels_left_than(1)
    }

    pub fn has_fewer_channels_left_than(&self, needed: usize) -> bool {
        self.channels_opened.load(Relaxed) + needed
            > usize::from(self.connection.configuration().channel_max())
    }

    /// Opens a channel on a session that belongs to no [`Link`].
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
        // The socket is cut next in any case.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.connection.close(200, "OK".into())).await;
    }
}

/// Bounds the wait for the broker's answer.
pub async fn with_timeout<T, E: Into<BrokerError>>(
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, BrokerError> {
    tokio::time::timeout(REQUEST_TIMEOUT, request)
        .await
        .map_err(|_| BrokerError::Silent(REQUEST_TIMEOUT))?
        .map_err(Into::into)
}

/// A connection that is opened on demand.
pub struct Link {
    connector: Arc<Connector>,
    purpose: &'static str,
    state: Mutex<State>,
}

enum State {
    Unused,
    Opened(Arc<Session>),
    Failed(Instant, BrokerError),
}

impl Link {
    pub fn new(connector: Arc<Connector>, purpose: &'static str) -> Self {
        Self {
            connector,
            purpose,
            state: Mutex::new(State::Unused),
        }
    }

    /// A new channel, with the connection that it is on.
    pub async fn channel(&self) -> Result<(Arc<Session>, Channel), BrokerError> {
        let session = self.reserve_channel().await?;
        let channel = with_timeout(session.connection.create_channel()).await?;
        Ok((session, channel))
    }

    /// A connection on which the caller may open one channel.
    pub async fn reserve_channel(&self) -> Result<Arc<Session>, BrokerError> {
        let mut state = self.state.lock().await;
        let session = match &*state {
            State::Opened(session) if session.is_open() && !session.is_spent() => session.clone(),
            State::Failed(when, error) if when.elapsed() < FAILURE_STANDS_FOR => {
                return Err(error.clone());
            }
            _ => {
                let opened = self.connector.open(self.purpose).await.map(Arc::new);
                let next = opened
                    .clone()
                    .map_or_else(|error| State::Failed(Instant::now(), error), State::Opened);
                if let State::Opened(last) = std::mem::replace(&mut *state, next) {
                    tokio::spawn(last.close_when_unused());
                }
                opened?
            }
        };
        session.channels_opened.fetch_add(1, Relaxed);
        Ok(session)
    }

    /// The connection, unless there is none or it is being opened.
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
