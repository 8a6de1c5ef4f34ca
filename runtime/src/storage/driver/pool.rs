//! Pools of connections to PostgreSQL, for the store and for granted databases.

use std::time::Duration;

use deadpool_postgres::{Manager, ManagerConfig, Pool, RecyclingMethod, Runtime};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    config::{PostgresUrl, TlsFiles},
    tls,
    tls::HostName,
};

/// For each of the URL's hosts, unless it has a `connect_timeout`; and then for the handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);

/// The second value can cancel a statement.
pub fn pool(
    url: &PostgresUrl,
    files: &TlsFiles,
    size: usize,
    recycling_method: RecyclingMethod,
) -> Result<(Pool, MakeRustlsConnect), String> {
    let mut config = url.parse()?;
    let for_each = config
        .get_connect_timeout()
        .copied()
        .unwrap_or(CONNECT_TIMEOUT);
    let timeout = for_each * config.connect_timeout(for_each).get_hosts().len().max(1) as u32
        + HANDSHAKE_TIMEOUT;
    let host_name = if url.verifies_only_ca() {
        HostName::IgnoredForNamedCa
    } else {
        HostName::Checked
    };
    let tls = MakeRustlsConnect::new(tls::client_config(files, host_name)?);
    let pool = Pool::builder(Manager::from_config(
        config,
        tls.clone(),
        ManagerConfig { recycling_method },
    ))
    .max_size(size)
    .create_timeout(Some(timeout))
    .recycle_timeout(Some(for_each + HANDSHAKE_TIMEOUT))
    .runtime(Runtime::Tokio1);
    Ok((pool.build().map_err(|error| error.to_string())?, tls))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Secret;

    #[test]
    fn a_providers_url_is_taken_and_each_host_gets_the_whole_timeout() {
        let pool = |url: &str| {
            let url = PostgresUrl(Secret::new(url.to_owned()));
            pool(&url, &TlsFiles::default(), 1, RecyclingMethod::Fast).map(|(pool, _)| pool)
        };
        let create = |url| pool(url).unwrap().timeouts().create.unwrap().as_secs();
        assert_eq!(
            [
                "postgres://a/d?sslmode=verify-full",
                "postgres://a,b/d?connect_timeout=15"
            ]
            .map(create),
            [3, 31]
        );
        assert!(
            pool("postgres://a/d?sslrootcert=ca.pem").is_err_and(|why| why.contains("ca_file"))
        );
    }
}
