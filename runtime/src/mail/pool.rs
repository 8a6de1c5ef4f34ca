//! A pool of connections to the mail server. It reuses them, and never has more than
//! `mail.connections` open. lettre's own pool limits only how many are kept, and not how many are
//! open.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use lettre::transport::smtp::{self, client::AsyncSmtpConnection, response::Response};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use super::{MailError, smtp::Server};
use crate::model::text;

/// The limit for sending one mail, from the moment that it is allowed a connection.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// A mail waits this long for a connection to become free. It is well under the broker's
/// `consumer_timeout`.
const MAX_CONNECTION_WAIT: Duration = Duration::from_secs(5 * 60);
/// An unused connection is closed after this long, because the server's limit on connections may be
/// shared with other replicas.
const MAX_IDLE_TIME: Duration = Duration::from_secs(10);
/// The limit for a `NOOP` or a `QUIT`.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(2);
/// The reply codes that ask for a login or for TLS. They are permanent errors, but the fault is not
/// the mail's.
const LOGIN_REPLIES: [u16; 4] = [530, 534, 535, 538];

/// The connections to one mail server.
pub struct Pool {
    server: Server,
    permits: Semaphore,
    /// The unused connections, each with the time of its last use. The oldest comes first.
    idle: Mutex<Vec<(AsyncSmtpConnection, Instant)>>,
}

impl Pool {
    pub fn new(server: Server, connections: usize) -> Arc<Self> {
        Arc::new(Self {
            server,
            permits: Semaphore::new(connections),
            idle: Mutex::default(),
        })
    }

    /// Waits for a free connection, and sends `mail` on it.
    pub async fn send(self: &Arc<Self>, mail: &lettre::Message) -> Result<Response, MailError> {
        let Ok(_permit) = timeout(MAX_CONNECTION_WAIT, self.permits.acquire()).await else {
            let time = text::duration(MAX_CONNECTION_WAIT);
            return Err(MailError::Failed(format!(
                "no connection to the mail server was free within {time} (mail.connections)"
            )));
        };
        let sending = async {
            let mut connection = self.connection().await.map_err(MailError::Failed)?;
            let reply = connection.send(mail.envelope(), &mail.formatted()).await?;
            self.idle.lock().push((connection, Instant::now()));
            tokio::spawn(close_when_idle(Arc::downgrade(self)));
            Ok(reply)
        };
        timeout(SEND_TIMEOUT, sending).await.map_err(|_| {
            MailError::Failed(format!(
                "the mail server did not answer within {}",
                text::duration(SEND_TIMEOUT)
            ))
        })?
    }

    /// Returns the most recently used connection that the server has not closed, or else a new
    /// connection.
    async fn connection(&self) -> Result<AsyncSmtpConnection, String> {
        loop {
            let Some((mut connection, _)) = self.idle.lock().pop() else {
                break;
            };
            if timeout(COMMAND_TIMEOUT, connection.test_connected()).await == Ok(true) {
                return Ok(connection);
            }
        }
        self.server.connect().await
    }
}

/// Waits, and then closes one connection that has gone unused. It holds a permit while it closes
/// the connection, so that no other connection opens in its place too soon.
async fn close_when_idle(pool: Weak<Pool>) {
    tokio::time::sleep(MAX_IDLE_TIME).await;
    let Some(pool) = pool.upgrade() else { return };
    let Ok(_permit) = pool.permits.try_acquire() else {
        return;
    };
    let unused = pool
        .idle
        .lock()
        .extract_if(.., |(_, last_used)| last_used.elapsed() >= MAX_IDLE_TIME)
        .next();
    if let Some((mut connection, _)) = unused {
        let _ = timeout(COMMAND_TIMEOUT, connection.quit()).await;
    }
}

impl From<smtp::Error> for MailError {
    fn from(error: smtp::Error) -> Self {
        let is_about_login = error
            .status()
            .is_some_and(|code| LOGIN_REPLIES.contains(&code.into()));
        // A client error means that this server cannot carry the mail, for example because an
        // address is not ASCII.
        if (error.is_permanent() && !is_about_login) || error.is_client() {
            Self::Refused(text::causes(&error))
        } else {
            Self::Failed(text::causes(&error))
        }
    }
}
