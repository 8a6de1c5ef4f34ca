//! What the tests share.

mod amqp;
mod certificates;
mod database;
mod host;
mod mailpit;
mod proxy;
mod rig;
mod server;
mod web;

use std::{
    io::Read,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use amqp::{Amqp, Received, table};
pub use certificates::{Authority, Certificate};
pub(crate) use database::on_both_engines;
pub use database::{Database, Engine};
pub use host::Host;
pub use lapin::{BasicProperties, types::AMQPValue};
pub use mailpit::mails_to;
pub use proxy::Proxy;
pub use rig::Rig;
pub use serde_json::{Value, json};
pub use server::{
    OwnBroker, OwnServer, control_queue_process, free_port, let_new_queues_be_saved, rabbitmqctl,
    shared_rabbitmqctl,
};
pub use web::Web;

pub const ADMIN: &str = "admin-token";
pub const VIEWER: &str = "viewer-token";
/// Of the partner ACME.
pub const ACME: &str = "acme-token";

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .to_owned()
}

pub fn plugin_folder() -> PathBuf {
    root().join("plugins/target/wasm32-unknown-unknown/release")
}

/// The XDG_CACHE_HOME of every command. Hosts keep their compiled code there too, so a plugin is compiled once for all tests.
pub fn caches() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

/// The bytes of plugins/test-plugin, changed so that it reports this version.
pub fn test_plugin(version: usize) -> Vec<u8> {
    let mut bytes = std::fs::read(plugin_folder().join("test_plugin.wasm")).unwrap();
    let at = bytes
        .windows(12)
        .position(|window| window == b"version:0000")
        .unwrap();
    bytes[at + 8..at + 12].copy_from_slice(format!("{version:04}").as_bytes());
    bytes
}

pub fn from_script(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run the tests with scripts/test"))
}

/// Polls until `probe` succeeds. Its error is how far things have come, and each advance renews the patience.
async fn poll<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, usize>) -> T {
    let (mut reached, mut since) = (0, Instant::now());
    loop {
        let began = Instant::now();
        match probe().await {
            Ok(found) => return found,
            Err(now) if now > reached => (reached, since) = (now, Instant::now()),
            Err(_) => assert!(
                since.elapsed() < PATIENCE,
                "gave up waiting for {what}, with {reached} seen"
            ),
        }
        // A costly probe must leave the processor to what it is waiting for.
        tokio::time::sleep(
            (began.elapsed() * 2).clamp(Duration::from_millis(25), Duration::from_millis(250)),
        )
        .await;
    }
}

/// Polls until `probe` gives something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    poll(what, async || probe().await.ok_or(0)).await
}

/// Polls until `count` reaches `goal`. However slow the machine, it gives up only when the count stands still.
pub async fn count_to(what: &str, goal: usize, mut count: impl AsyncFnMut() -> usize) {
    let probe = async || match count().await {
        now if now < goal => Err(now),
        _ => Ok(()),
    };
    poll(&format!("{goal} of {what}"), probe).await;
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(
        text.as_ref().contains(part),
        "{part:?} is not in:\n{}",
        text.as_ref()
    );
}

pub fn http() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// What `pointer` finds in each of an array's items.
pub fn each(items: &Value, pointer: &str) -> Vec<Value> {
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// The URL of an empty schema in the shared PostgreSQL.
pub async fn new_postgres_store() -> String {
    let (url, schema) = (
        from_script("WHARFAGE_TEST_POSTGRES_URL"),
        format!("s{}", uuid::Uuid::new_v4().simple()),
    );
    let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    client
        .batch_execute(&format!("CREATE SCHEMA {schema}"))
        .await
        .unwrap();
    format!("{url}?options=-csearch_path%3D{schema}")
}

pub fn gzip(mut input: impl Read) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(&mut input, flate2::Compression::fast())
        .read_to_end(&mut packed)
        .unwrap();
    packed
}

/// The time between each run and the next.
pub fn gaps(times: &[i64]) -> Vec<i64> {
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// Runs one of tests/producers.
pub fn produce(script: &str, arguments: &[&str]) {
    let program = if script.ends_with(".py") {
        from_script("WHARFAGE_TEST_PYTHON")
    } else {
        "node".to_owned()
    };
    let ran = std::process::Command::new(program)
        .arg(root().join("tests/producers").join(script))
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        ran.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&ran.stderr)
    );
}
