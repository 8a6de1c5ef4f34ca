//! Uses the crates that authors know. tests/libraries.rs builds this as a project of its own.

use serde::Deserialize;
use serde_json::json;
use wharfage_sdk::{Result, Task, context, outbox};

#[derive(Deserialize)]
struct Message {
    r#do: String,
}

wharfage_sdk::handler!(handle);

fn handle(_: &Task, message: Message) -> Result {
    if message.r#do == "ask_the_system" {
        log::info!("{}", uuid::Uuid::now_v7());
    }
    log::warn!("from log");
    tracing::info!(count = 1, "from tracing");
    tracing::trace!("too much");
    let times = [
        context::now_jiff().to_string(),
        context::now_chrono().format("%Y").to_string(),
    ];
    outbox::send("picking", &times)?;
    let random = json!([
        rand::random::<u32>(),
        old_rand::random::<u32>(),
        uuid::Uuid::new_v4().to_string()
    ]);
    outbox::send("picking", &random)
}
