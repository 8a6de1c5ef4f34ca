//! What the tests share.

mod amqp;
mod host;
mod rig;
mod server;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use amqp::{Amqp, Received, table};
pub use host::Host;
pub use lapin::{BasicProperties, types::AMQPValue};
pub use rig::Rig;
pub use serde_json::{Value, json};
pub use server::{OwnBroker, free_port};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

pub fn plugin_folder() -> PathBuf {
    root().join("plugins/target/wasm32-unknown-unknown/release")
}

pub fn from_script(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run the tests with scripts/test"))
}

/// Polls until `probe` gives something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in:\n{}", text.as_ref());
}
