//! Declares, fills and watches queues on the broker at `AMQP_URL`.

use std::{
    collections::VecDeque,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use lapin::{
    BasicProperties, Channel, Connection, ConnectionProperties, PublisherConfirm,
    options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions, QueueDeleteOptions},
    types::{AMQPValue, FieldTable},
};

/// `fill` waits for confirms once this many of its messages are unconfirmed.
const MAX_UNCONFIRMED: usize = 2000;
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

/// Publishes `count` tasks, either as fast as possible or at `rate` tasks a second.
pub async fn fill(
    queue: &str,
    count: u32,
    task_type: &str,
    rate: Option<u32>,
    partners: &[String],
) -> Result<()> {
    let (_connection, channel) = connect().await?;
    let mut unconfirmed = VecDeque::new();
    let started = Instant::now();
    for (number, partner) in (0..count).zip(partners.iter().cycle()) {
        // A paced task carries the time of its sending, so that its latency can be measured. The
        // other customer ids have as many digits as that time.
        let customer_id = match rate {
            Some(rate) => {
                let due = Duration::from_secs(number.into()) / rate;
                // This blocks the thread, because tokio's timers are too coarse.
                std::thread::sleep(due.saturating_sub(started.elapsed()));
                now_us()?
            }
            None => 1_000_000_000_000_000 + u128::from(number % 977),
        };
        let body = task_body(task_type, partner, customer_id, number);
        unconfirmed.push_back(
            publish(&channel, queue, body.as_bytes(), BasicProperties::default()).await?,
        );
        if unconfirmed.len() >= MAX_UNCONFIRMED {
            wait_for_confirms(unconfirmed.drain(..MAX_UNCONFIRMED / 4)).await?;
        }
    }
    wait_for_confirms(unconfirmed).await
}

/// Returns a task's JSON. The file name is padded with underscores to make the body 190 bytes long.
fn task_body(task_type: &str, partner: &str, customer_id: u128, number: u32) -> String {
    let aircraft = number % 4001;
    let start = format!(
        "{{\"type\":\"{task_type}\",\"partnerCode\":\"{partner}\",\
         \"customerId\":\"{customer_id}\",\"aircraftId\":\"N{aircraft:04}\",\
         \"logId\":\"log_{number:08}\",\"logFileName\":\"flight_{number:08}"
    );
    format!("{start:_<184}.igc\"}}")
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

fn now_us() -> Result<u128> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_micros())
}
