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
    AsyncTcpStream, Connection, ConnectionProperties, ErrorKind,
    tcp::{AMQPUriTcpExt, OwnedIdentity, OwnedTLSConfig},
    uri::AMQPUri,
};
use tokio::sync::{Mutex, oneshot};

use super::{
    BrokerError,
    frames::{Filter, Returns},
    inbox::Inbox,
    stream::{Filtered, FilteredReactor},
};
use crate::{config, message::text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// For any one request; a quorum queue that elects a leader takes some seconds.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const HEARTBEAT_SECONDS: u16 = 15;
/// Callers that queued behind a failed attempt share its error.
const FAILURE_STANDS_FOR: Duration = Duration::from_millis(100);

pub struct Connector {
    uris: Vec<AMQPUri>,
    tls: OwnedTLSConfig,
    /// The URL that answered last, which is tried first.
    preferred: AtomicUsize,
}

/// An open connection. Dropping it cuts the socket, and the broker requeues what was unacknowledged.
pub struct Session {
    pub connection: Connection,
    pub returns: Returns,
    pub inbox: Arc<Inbox>,
    _cut: oneshot::Sender<()>,
}

impl Connector {
    pub fn new(config: &config::Broker) -> Result<Self, BrokerError> {
        let parse = |url: &config::Secret| {
            let mut uri: AMQPUri = url
                .expose()
                .parse()
                .map_err(|why| BrokerError::Connect(format!("the broker: its URL is wrong: {why}")))?;
            uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
            // By the letter a URL that ends in a slash names the empty virtual host. Nobody means that.
            if uri.vhost.is_empty() {
                uri.vhost.push('/');
            }
            Ok(uri)
        };
        let identity = config
            .identity
            .as_ref()
            .map(|(pem, key)| OwnedIdentity::PKCS8 { pem: pem.clone().into(), key: key.expose().into() });
        Ok(Self {
            uris: config.urls.iter().map(parse).collect::<Result<_, BrokerError>>()?,
            tls: OwnedTLSConfig { identity, cert_chain: config.ca.clone() },
            preferred: AtomicUsize::new(0),
        })
    }

    /// Tries each URL in turn.
    pub async fn open(&self, purpose: &str) -> Result<Session, BrokerError> {
        let mut failures = Vec::new();
        for (index, uri) in
            self.uris.iter().enumerate().cycle().skip(self.preferred.load(Relaxed)).take(self.uris.len())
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
            failures.push(format!("{}:{}: {why}", uri.authority.host, uri.authority.port));
        }
        Err(BrokerError::Connect(failures.join("; nor to ")))
    }

    async fn open_uri(&self, uri: &AMQPUri, purpose: &str) -> lapin::Result<Session> {
        let socket = uri.connect_with_config_async(self.tls.as_ref(), &Runtime::tokio_current()).await?;
        let (returns, inbox, (cut, on_cut)) = (Returns::default(), Arc::new(Inbox::default()), oneshot::channel());
        let stream =
            parking_lot::Mutex::new(Some(Filtered::new(socket, Filter::new(returns.clone()), inbox.clone(), on_cut)));
        let connect = async move |_, _| match stream.lock().take() {
            Some(stream) => Ok(AsyncTcpStream::Plain(stream)),
            None => Err(std::io::Error::from(std::io::ErrorKind::NotConnected).into()),
        };
        let runtime = Runtime::new(RuntimeParts::new(Tokio::current(), FilteredReactor(Tokio::current())));
        let properties = ConnectionProperties::default().with_connection_name(format!("wharfage: {purpose}").into());
        let connection = Connection::connector(uri.clone(), runtime, connect, properties).await?;
        Ok(Session { connection, returns, inbox, _cut: cut })
    }
}

fn explain(uri: &AMQPUri, error: &lapin::Error) -> String {
    let user = &uri.authority.userinfo.username;
    match error.kind() {
        ErrorKind::ProtocolError(refusal) if refusal.get_id() == 403 => {
            format!("the password of user \"{user}\" is wrong, or there is no such user")
        }
        ErrorKind::ProtocolError(refusal) if refusal.get_id() == 530 => {
            format!("user \"{user}\" cannot open the virtual host \"{}\": {}", uri.vhost, refusal.get_message())
        }
        ErrorKind::IOError(error) => error.to_string(),
        _ => error.to_string(),
    }
}

impl Session {
    pub fn is_open(&self) -> bool {
        self.connection.status().connected()
    }

    pub async fn close(&self) {
        // The socket is cut next in any case.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.connection.close(200, "OK".into())).await;
    }
}

/// Bounds the wait for the broker's answer.
pub async fn answer<T, E: Into<BrokerError>>(request: impl Future<Output = Result<T, E>>) -> Result<T, BrokerError> {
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
        Self { connector, purpose, state: Mutex::new(State::Unused) }
    }

    pub async fn session(&self) -> Result<Arc<Session>, BrokerError> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Opened(session) if session.is_open() => return Ok(session.clone()),
            State::Failed(when, error) if when.elapsed() < FAILURE_STANDS_FOR => return Err(error.clone()),
            _ => {}
        }
        let opened = self.connector.open(self.purpose).await.map(Arc::new);
        *state = opened.clone().map_or_else(|error| State::Failed(Instant::now(), error), State::Opened);
        opened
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
