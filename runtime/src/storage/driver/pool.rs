//! Pools of connections to PostgreSQL, for the store and for granted databases.

use std::time::Duration;

use deadpool_postgres::{Manager, ManagerConfig, Pool, RecyclingMethod, Runtime};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    config::{PostgresUrl, TlsFiles},
    tls,
    tls::HostName,
};

/// The time allowed for each of the URL's hosts, unless the URL has a `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The time allowed for the handshake, once a host has accepted the connection.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);

/// Builds a pool. It also returns the TLS connector, which a request to cancel a statement needs.
pub fn pool(
    url: &PostgresUrl,
    files: &TlsFiles,
    size: usize,
    recycling_method: RecyclingMethod,
) -> Result<(Pool, MakeRustlsConnect), String> {
    let mut config = url.parse()?;
    let host_timeout = config
        .get_connect_timeout()
        .copied()
        .unwrap_or(CONNECT_TIMEOUT);
    config.connect_timeout(host_timeout);
    let hosts = config.get_hosts().len().max(1) as u32;
    let host_name = if url.verifies_only_ca() {
        HostName::IgnoredForNamedCa
    } else {
        HostName::Checked
    };
    let tls = MakeRustlsConnect::new(tls::client_config(files, host_name)?);
    let manager = Manager::from_config(config, tls.clone(), ManagerConfig { recycling_method });
    let pool = Pool::builder(manager)
        .max_size(size)
        .create_timeout(Some(host_timeout * hosts + HANDSHAKE_TIMEOUT))
        .recycle_timeout(Some(host_timeout + HANDSHAKE_TIMEOUT))
        .runtime(Runtime::Tokio1)
        .build()
        .map_err(|error| error.to_string())?;
    Ok((pool, tls))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Secret;

    fn pool_for(url: &str) -> Result<Pool, String> {
        let url = PostgresUrl(Secret::new(url.to_owned()));
        pool(&url, &TlsFiles::default(), 1, RecyclingMethod::Fast).map(|(pool, _)| pool)
    }

    fn seconds_to_connect(url: &str) -> u64 {
        pool_for(url).unwrap().timeouts().create.unwrap().as_secs()
    }

    #[test]
    fn a_providers_url_is_accepted_and_each_host_gets_the_whole_timeout() {
        assert_eq!(seconds_to_connect("postgres://a/d?sslmode=verify-full"), 3);
        assert_eq!(
            seconds_to_connect("postgres://a,b/d?connect_timeout=15"),
            31
        );
        assert!(
            pool_for("postgres://a/d?sslrootcert=ca.pem").is_err_and(|why| why.contains("ca_file"))
        );
    }
}
