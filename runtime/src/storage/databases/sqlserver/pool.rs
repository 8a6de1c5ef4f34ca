//! The connections to a SQL Server, and the meaning of its errors.

use std::time::Duration;

use deadpool::managed::{self, Metrics, RecycleError, RecycleResult};
use tiberius::{AuthMethod, Config, EncryptionLevel, SqlBrowser, error::Error};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use crate::{
    config::{Encryption, SqlServerUrl, TlsFiles},
    model::text,
    storage::databases::{SqlError, SqlErrorKind},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An older idle connection is replaced. Azure's network forgets one after four minutes, and a
/// statement on it would then hang.
const MAX_IDLE: Duration = Duration::from_secs(180);

pub type Client = tiberius::Client<Compat<TcpStream>>;
pub type Pool = managed::Pool<Connector>;
pub type Connection = managed::Object<Connector>;

/// Opens the pool's connections.
pub struct Connector(Config);

pub fn pool(url: &SqlServerUrl, files: &TlsFiles, connections: usize) -> Result<Pool, String> {
    let mut config = Config::new();
    config.host(&url.host);
    if let Some(port) = url.port {
        config.port(port);
    }
    if let Some(instance) = &url.instance {
        config.instance_name(instance);
    }
    config.database(&url.database);
    config.authentication(AuthMethod::sql_server(&url.user, url.password.expose()));
    config.application_name("wharfage");
    config.readonly(url.is_read_only);
    config.multi_subnet_failover(url.tries_all_addresses);
    // The run's deadline bounds a statement, and a migration may take as long as it needs.
    config.command_timeout(None);
    config.encryption(match url.encryption {
        Encryption::Optional => EncryptionLevel::Off,
        Encryption::Mandatory => EncryptionLevel::Required,
        Encryption::Strict => EncryptionLevel::Strict,
    });
    if let Some(name) = &url.name_in_certificate {
        config.hostname_in_certificate(name);
    }
    // As in Microsoft's own clients, `Encrypt=false` does not check the certificate.
    match &files.ca {
        Some(ca) => config.trust_cert_ca_bundle(ca.as_bytes()),
        None if url.trusts_any_certificate || url.encryption == Encryption::Optional => {
            config.trust_cert();
        }
        None => {}
    }
    let builder = Pool::builder(Connector(config)).max_size(connections);
    builder.build().map_err(|error| error.to_string())
}

async fn connect(config: Config) -> Result<Client, Error> {
    let socket = TcpStream::connect_named(&config).await?;
    socket.set_nodelay(true)?;
    Client::connect(config, socket.compat_write()).await
}

impl managed::Manager for Connector {
    type Type = Client;
    type Error = SqlError;

    async fn create(&self) -> Result<Client, SqlError> {
        let connecting = async {
            match connect(self.0.clone()).await {
                // Azure SQL's gateway sends a client on to the machine that has the database.
                Err(Error::Routing { host, port }) => {
                    let mut config = self.0.clone();
                    config.host(host);
                    config.port(port);
                    connect(config).await
                }
                connected => connected,
            }
        };
        let Ok(connected) = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await else {
            let why = format!("no answer within {}", text::duration(CONNECT_TIMEOUT));
            return Err(SqlError::new(SqlErrorKind::Unavailable, why));
        };
        connected.map_err(|error| {
            let mut error = SqlError::from(error);
            if error.code.is_none() && error.message.contains("certificate") {
                // The driver goes on with advice about its own API.
                let cause = error
                    .message
                    .split(". To connect anyway")
                    .next()
                    .unwrap_or_default();
                error.message = format!(
                    "{cause}; to trust this server, put its authority in ca_file, or add \
                     TrustServerCertificate=true"
                );
            }
            error
        })
    }

    async fn recycle(&self, _: &mut Client, metrics: &Metrics) -> RecycleResult<SqlError> {
        if metrics.last_used() > MAX_IDLE {
            return Err(RecycleError::message("idle for too long"));
        }
        Ok(())
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(error) => Self {
                kind: kind_of(error.code(), error.class()),
                code: Some(error.code().to_string()),
                message: error.message().to_owned(),
            },
            Error::Io { message, .. } => Self::new(SqlErrorKind::Unavailable, message),
            Error::Tls(_) | Error::Routing { .. } => Self::new(SqlErrorKind::Unavailable, error),
            _ => Self::new(SqlErrorKind::Invalid, error),
        }
    }
}

/// Sorts a server's error by its number, and otherwise by its severity.
fn kind_of(number: u32, severity: u8) -> SqlErrorKind {
    match (number, severity) {
        // A null where none may be, a check or foreign key, and two kinds of duplicate.
        (515 | 547 | 2601 | 2627, _) => SqlErrorKind::Conflict,
        (229 | 230 | 262 | 297 | 300 | 916 | 15247, _) => SqlErrorKind::Denied,
        (1222, _) => SqlErrorKind::TimedOut,
        // A deadlock and a conflict between snapshots, which pass if the task is retried.
        (1205 | 3960, _) => SqlErrorKind::Other,
        // A database that is read-only or closed, a failed login, and a server that is stopping.
        (3906 | 4060 | 18456 | 6005, _) => SqlErrorKind::Unavailable,
        // Azure SQL is busy, or is moving the database.
        (10928 | 10929 | 40197 | 40501 | 40613 | 49918..=49920, _) => SqlErrorKind::Unavailable,
        (_, 20..) => SqlErrorKind::Unavailable,
        (_, 17..) => SqlErrorKind::Other,
        _ => SqlErrorKind::Invalid,
    }
}
