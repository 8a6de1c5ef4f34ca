//! A database of one test's own, on the SQL Server that scripts/test-sqlserver names.

use percent_encoding::percent_decode_str;
use tiberius::{AuthMethod, Client, ColumnData, Config};
use tokio::net::TcpStream;
use tokio_util::compat::TokioAsyncWriteCompatExt;
use url::Url;

use super::required_env;

/// The database is dropped with this value, unless something is still connected to it.
pub struct SqlServerDatabase {
    server: Url,
    name: String,
}

impl SqlServerDatabase {
    pub async fn create() -> Self {
        let server = Url::parse(&required_env("WHARFAGE_TEST_SQLSERVER_URL")).unwrap();
        let name = format!(
            "wharfage_test_{}",
            &uuid::Uuid::new_v4().simple().to_string()[..12]
        );
        administer(&server, &format!("CREATE DATABASE {name}"))
            .await
            .unwrap();
        Self { server, name }
    }

    pub fn url(&self) -> String {
        let mut url = self.server.clone();
        url.set_path(&self.name);
        url.set_query(Some("TrustServerCertificate=true"));
        url.into()
    }

    /// Returns the same address in the form that .NET programs use.
    pub fn connection_string(&self) -> String {
        let (user, password) = login(&self.server);
        format!(
            "Server=tcp:{},{};Initial Catalog={};User ID={user};Password=\"{password}\";\
             TrustServerCertificate=True;Connection Timeout=30;",
            self.server.host_str().unwrap(),
            port(&self.server),
            self.name,
        )
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        query(&self.server, &self.name, sql).await.unwrap()
    }
}

impl Drop for SqlServerDatabase {
    fn drop(&mut self) {
        let statement = format!("DROP DATABASE {}", self.name);
        let dropping = administer(&self.server, &statement);
        let _ =
            tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(dropping));
    }
}

/// Creates or drops a database. A server may refuse to do two of these at once.
async fn administer(server: &Url, statement: &str) -> tiberius::Result<Vec<String>> {
    static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    query(server, "master", statement).await
}

fn login(server: &Url) -> (String, String) {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    (
        decode(server.username()),
        decode(server.password().unwrap()),
    )
}

fn port(server: &Url) -> u16 {
    server.port().unwrap_or(1433)
}

async fn query(server: &Url, database: &str, sql: &str) -> tiberius::Result<Vec<String>> {
    let (user, password) = login(server);
    let mut config = Config::new();
    config.host(server.host_str().unwrap());
    config.port(port(server));
    config.database(database);
    config.authentication(AuthMethod::sql_server(user, password));
    config.trust_cert();
    let socket = TcpStream::connect(config.get_addr()).await?;
    let mut client = Client::connect(config, socket.compat_write()).await?;
    let rows = client.simple_query(sql).await?.into_first_result().await?;
    let to_line = |row: tiberius::Row| row.into_iter().map(to_text).collect::<Vec<_>>().join("|");
    Ok(rows.into_iter().map(to_line).collect())
}

fn to_text(value: ColumnData) -> String {
    match value {
        ColumnData::String(text) => text.unwrap_or_default().into_owned(),
        ColumnData::I32(Some(number)) => number.to_string(),
        ColumnData::I64(Some(number)) => number.to_string(),
        other => format!("{other:?}"),
    }
}
