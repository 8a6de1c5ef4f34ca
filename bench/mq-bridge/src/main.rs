//! Usage: mq-bridge-peer QUEUE

use anyhow::{Context, Result, anyhow};
use mq_bridge::{
    CanonicalMessage, Handled, HandlerError, Route,
    models::{AmqpConfig, Endpoint, EndpointType},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    log_id: String,
}

async fn handle(message: CanonicalMessage) -> Result<Handled, HandlerError> {
    match serde_json::from_slice::<Task>(&message.payload) {
        Ok(task) if task.log_id.starts_with("log_") => Ok(Handled::Ack),
        _ => Err(HandlerError::NonRetryable(anyhow!("that is no log"))),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let queue = Some(std::env::args().nth(1).context("name a queue")?);
    let source = AmqpConfig {
        url: std::env::var("AMQP_URL")?,
        queue,
        prefetch_count: Some(512),
        ..Default::default()
    };
    let route = Route::new(
        Endpoint::new(EndpointType::Amqp(source)),
        Endpoint::new(EndpointType::Null),
    );
    let _running = route
        .with_batch_size(128)
        .with_handler(handle)
        .run("drain")
        .await?;
    std::future::pending().await
}
