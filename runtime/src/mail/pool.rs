//! The connections to the mail server. They are reused, and never more than `mail.connections`.
//! lettre's own pool limits only how many are kept, and not how many are open.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use lettre::transport::smtp::{self, client::AsyncSmtpConnection, response::Response};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{MailError, smtp::Server};
use crate::model::text;

/// For one mail, once it has a connection to itself.
const TIMEOUT: Duration = Duration::from_secs(30);
/// For a connection to become free. It is well under the broker's `consumer_timeout`.
const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);
/// An unused connection is closed after this long, since the server's limit may be shared with other replicas.
const IDLE: Duration = Duration::from_secs(10);
/// For a `NOOP` or a `QUIT`.
const BRIEF: Duration = Duration::from_secs(2);
/// The replies that ask for a login or for TLS. They are permanent, but the fault is not the mail's.
const LOGIN_REPLIES: [u16; 4] = [530, 534, 535, 538];

pub struct Pool {
    server: Server,
    permits: Semaphore,
    /// Each with the time of its last use, oldest first.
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

    pub async fn send(self: &Arc<Self>, mail: &lettre::Message) -> Result<Response, MailError> {
        let _permit = tokio::time::timeout(LONGEST_WAIT, self.permits.acquire())
            .await
            .map_err(|_| {
                let time = text::duration(LONGEST_WAIT);
                MailError::Failed(format!(
                    "no connection to the mail server was free within {time} (mail.connections)"
                ))
            })?;
        let sending = async {
            let mut connection = self.connection().await.map_err(MailError::Failed)?;
            let reply = connection.send(mail.envelope(), &mail.formatted()).await?;
            self.idle.lock().push((connection, Instant::now()));
            tokio::spawn(close_when_idle(Arc::downgrade(self)));
            Ok(reply)
        };
        tokio::time::timeout(TIMEOUT, sending).await.map_err(|_| {
            MailError::Failed(format!(
                "the mail server did not answer within {}",
                text::duration(TIMEOUT)
            ))
        })?
    }

    /// The connection that was used last, unless the server has closed it, or else a new one.
    async fn connection(&self) -> Result<AsyncSmtpConnection, String> {
        loop {
            let Some((mut connection, _)) = self.idle.lock().pop() else {
                break;
            };
            if tokio::time::timeout(BRIEF, connection.test_connected()).await == Ok(true) {
                return Ok(connection);
            }
        }
        self.server.connect().await
    }
}

/// Closes one connection that has gone unused. It holds a permit meanwhile, so that none opens in its place too soon.
async fn close_when_idle(pool: Weak<Pool>) {
    tokio::time::sleep(IDLE).await;
    let Some(pool) = pool.upgrade() else { return };
    let Ok(_permit) = pool.permits.try_acquire() else {
        return;
    };
    let unused = pool
        .idle
        .lock()
        .extract_if(.., |(_, used)| used.elapsed() >= IDLE)
        .next();
    if let Some((mut connection, _)) = unused {
        let _ = tokio::time::timeout(BRIEF, connection.quit()).await;
    }
}

impl From<smtp::Error> for MailError {
    fn from(error: smtp::Error) -> Self {
        let is_about_login = error
            .status()
            .is_some_and(|code| LOGIN_REPLIES.contains(&code.into()));
        // A client error is a mail that this server cannot carry, such as one with a non-ASCII address.
        if (error.is_permanent() && !is_about_login) || error.is_client() {
            Self::Refused(text::causes(&error))
        } else {
            Self::Failed(text::causes(&error))
        }
    }
}
