//! Declares, watches and publishes to queues on the broker at `AMQP_URL`.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, PublisherConfirm,
    options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions, QueueDeleteOptions},
    types::{AMQPValue, FieldTable},
};

const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// Opens a new connection, and a channel on it with publisher confirms.
pub async fn connect() -> Result<(Connection, Channel)> {
    let connection =
        Connection::connect(&std::env::var("AMQP_URL")?, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    Ok((connection, channel))
}

/// Declares a durable quorum queue.
pub async fn declare(queue: &str) -> Result<()> {
    let (_connection, channel) = connect().await?;
    let mut arguments = FieldTable::default();
    arguments.insert(
        "x-queue-type".into(),
        AMQPValue::LongString("quorum".into()),
    );
    channel
        .queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments)
        .await?;
    Ok(())
}

pub async fn delete(queues: &[String]) -> Result<()> {
    let (_connection, channel) = connect().await?;
    for queue in queues {
        channel
            .queue_delete(queue.as_str().into(), QueueDeleteOptions::default())
            .await?;
    }
    Ok(())
}

/// Prints the queue's depth once.
pub async fn depth(queue: &str) -> Result<()> {
    let (_connection, channel) = connect().await?;
    print_depth(&channel, queue).await
}

/// Prints the queue's depth repeatedly, until the process is stopped.
pub async fn watch(queue: &str) -> Result<()> {
    let (_connection, channel) = connect().await?;
    loop {
        print_depth(&channel, queue).await?;
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

/// Prints the time in epoch microseconds, and the number of messages that are ready in the queue.
async fn print_depth(channel: &Channel, queue: &str) -> Result<()> {
    let passive = QueueDeclareOptions::default().passive();
    let depth = channel
        .queue_declare(queue.into(), passive, FieldTable::default())
        .await?
        .message_count();
    println!("{} {depth}", now_us()?);
    Ok(())
}

/// Publishes a persistent message to the queue `to`, without waiting for the broker to confirm it.
pub async fn publish(
    channel: &Channel,
    to: &str,
    body: &[u8],
    properties: BasicProperties,
) -> Result<PublisherConfirm> {
    let options = BasicPublishOptions {
        mandatory: true,
        immediate: false,
    };
    Ok(channel
        .basic_publish(
            "".into(),
            to.into(),
            options,
            body,
            properties.with_delivery_mode(2),
        )
        .await?)
}

/// Waits for each confirm, and fails if the broker refused or returned any of the messages.
pub async fn wait_for_confirms(pending: impl IntoIterator<Item = PublisherConfirm>) -> Result<()> {
    for confirmation in pending {
        ensure!(
            confirmation.await? == lapin::Confirmation::Ack(None),
            "the broker did not take a message"
        );
    }
    Ok(())
}

/// Returns the time in epoch microseconds.
pub fn now_us() -> Result<u128> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_micros())
}
