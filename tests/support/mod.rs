//! Helpers for the end-to-end tests and the chaos run.
//!
//! A test usually makes a [`Rig`], which gives it a folder, a configuration and queues of its own.
//! It then starts a [`Host`], sends tasks that tell plugins/test-plugin what to do, and checks the
//! queues, the log or the API. A helper panics when something goes wrong, which fails the test.

mod amqp;
mod archive;
mod broker;
mod certificates;
mod database;
mod host;
mod kafka;
mod kafka_front;
mod mailpit;
mod proxy;
mod rig;
mod server;
mod sqlserver;
mod wait;
mod web;
mod web_fronts;

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::Command,
};

pub use amqp::{Amqp, Received, table};
pub(crate) use archive::in_both_places;
pub use archive::{Archive, Place};
pub use broker::{
    PrivateBroker, control_queue_process, let_new_queues_be_saved, rabbitmqctl, shared_rabbitmqctl,
};
pub use certificates::{Authority, Certificate};
pub use database::{Database, Engine};
pub(crate) use database::{on_both_engines, on_every_engine};
pub use host::Host;
pub use kafka::*;
pub use kafka_front::KafkaFront;
pub use lapin::{BasicProperties, types::AMQPValue};
pub use mailpit::mails_to;
pub use proxy::Proxy;
pub use rig::Rig;
pub use serde_json::{Value, json};
pub use server::{PrivateServer, free_port, signal};
pub use sqlserver::SqlServerDatabase;
pub use wait::{WAIT_TIMEOUT, eventually, wait_for_count, wait_until, wait_with_progress};
pub use web::MockHttpServer;
pub use web_fronts::{HttpProxy, with_mutual_tls};

/// The API token of the admin `ops`, in every rig's configuration.
pub const ADMIN: &str = "admin-token";
/// The API token of the viewer `guest`.
pub const VIEWER: &str = "viewer-token";
/// The API token of the partner ACME.
pub const ACME: &str = "acme-token";

/// Returns the root folder of the repository.
pub fn root() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
}

/// Returns the folder that holds the compiled plugins.
pub fn plugin_folder() -> PathBuf {
    root().join("plugins/target/wasm32-unknown-unknown/release")
}

/// Returns the `XDG_CACHE_HOME` of every command. Hosts keep their compiled code there too, so a
/// plugin is compiled once for all tests.
pub fn cache_folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache")
}

/// Returns the bytes of plugins/test-plugin, patched so that the plugin reports this version.
pub fn test_plugin(version: usize) -> Vec<u8> {
    let mut bytes = std::fs::read(plugin_folder().join("test_plugin.wasm")).unwrap();
    let marker = b"version:0000";
    let start = bytes
        .windows(marker.len())
        .position(|window| window == marker)
        .unwrap();
    let patched = format!("version:{version:04}");
    bytes[start..start + marker.len()].copy_from_slice(patched.as_bytes());
    bytes
}

/// Returns the value of an environment variable that scripts/test sets.
pub fn required_env(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run the tests with scripts/test"))
}

/// Returns the current time, in milliseconds since the Unix epoch.
pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Asserts that `text` contains `part`, and prints the whole text if it does not.
#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Returns an HTTP client for the tests' own servers. It uses no proxy, and trusts no certificate.
pub fn http() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

/// Returns the value at a JSON pointer in each item of an array, with null where an item has no
/// such value. The empty pointer selects the whole item.
pub fn pluck(items: &Value, pointer: &str) -> Vec<Value> {
    items
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// Creates an empty schema in the shared PostgreSQL, and returns a URL for `store.url`.
pub async fn new_postgres_store() -> String {
    let url = required_env("WHARFAGE_TEST_POSTGRES_URL");
    let schema = format!("s{}", uuid::Uuid::new_v4().simple());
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

/// Compresses `input` with gzip.
pub fn gzip(mut input: impl Read) -> Vec<u8> {
    let mut compressed = Vec::new();
    flate2::read::GzEncoder::new(&mut input, flate2::Compression::fast())
        .read_to_end(&mut compressed)
        .unwrap();
    compressed
}

/// Returns the interval between each time and the next, for times such as [`Host::run_times`]
/// returns.
pub fn gaps(times: &[i64]) -> Vec<i64> {
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// Runs a Python or Node.js script from tests/producers. The script must succeed.
pub fn run_producer(script: &str, arguments: &[&str]) {
    let program = if script.ends_with(".py") {
        required_env("WHARFAGE_TEST_PYTHON")
    } else {
        "node".to_owned()
    };
    let output = Command::new(program)
        .arg(root().join("tests/producers").join(script))
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}
